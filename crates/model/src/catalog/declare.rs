//! The macro that turns a table of metrics into an enum with a specification for each variant.

/// Declares the metrics of one scope. Each row has this form, and its last three parts are optional:
///
/// ```text
/// /// The description that users read.
/// Variant = Kind("group.key", "Label", Unit) within 0.0..=1e6, privacy: Public, origin: "a file";
/// ```
///
/// A metric without `privacy` is never served. Metrics whose keys start with the same group must
/// be next to each other.
macro_rules! catalog {
    (
        pub enum $name:ident in $scope:ident {$(
            $(#[doc = $doc:literal])+
            $variant:ident = $kind:ident($key:literal, $label:literal, $unit:ident)
                $(within $low:literal..=$high:literal)?
                $(, privacy: $privacy:ident)?
                $(, origin: $origin:literal)?;
        )*}
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[doc = $doc])+ $variant,)* }

        impl super::Metric for $name {
            const SCOPE: super::Scope = super::Scope::$scope;
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn specs() -> &'static [super::Spec] {
                use super::{Kind, Spec, Unit};
                static SPECS: &[Spec] = &[$(
                    Spec {
                        description: concat!($($doc),+).trim_ascii_start(),
                        $(plausible: $low..=$high,)?
                        $(privacy: super::Privacy::$privacy,)?
                        $(origin: Some($origin),)?
                        ..Spec::new(Kind::$kind, $key, $label, Unit::$unit)
                    },
                )*];
                SPECS
            }

            fn position(self) -> usize {
                self as usize
            }
        }
    };
}
pub(super) use catalog;
