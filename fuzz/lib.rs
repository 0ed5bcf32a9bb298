//! The proxy's two modules that read untrusted bytes. Without the rest, an instrumented build takes seconds.

#[path = "../src"]
mod proxy {
    pub mod command;
    pub mod resp;
}

pub use proxy::{command, resp};
