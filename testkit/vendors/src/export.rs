//! Macros that export functions which answer from the scenario.

/// Exports functions that return a code.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        // SAFETY: these names are a vendor's, and a process that loads this library has no other.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 $body
    )*};
}

/// Exports device calls of one shape, each answered from the scenario's key for it.
macro_rules! getters {
    ($arguments:tt => $body:expr; $($name:ident: $key:literal),* $(,)?) => {$(
        getters!(@one $name, $key, $arguments, $body);
    )*};
    (@one $name:ident, $key:literal, ($question:ident $(, $argument:ident: $type:ty)*), $body:expr) => {
        export! {
            fn $name(handle: Handle $(, $argument: $type)*) { ask($key, handle, |$question| $body) }
        }
    };
}
