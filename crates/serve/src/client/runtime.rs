//! Runs asynchronous requests for synchronous callers.

use std::time::Duration;

use super::error::RequestError;

/// A runtime that does not wait for a pending DNS lookup when it is dropped.
pub(super) struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub(super) fn new() -> Result<Self, RequestError> {
        Ok(Self(Some(crate::runtime()?)))
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only `drop` takes the runtime").block_on(work)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn block_on<T>(
    work: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    Runtime::new()?.block_on(work)
}

pub(super) async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(timeout, work).await.map_err(|_| RequestError::Timeout(timeout))?
}
