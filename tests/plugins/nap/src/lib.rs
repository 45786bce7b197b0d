//! Sleeps in the host, where a deadline that counts only running code would never end the call.

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

#[cfg(target_family = "wasm")]
wit_bindgen::generate!({
    inline: "
        package test:nap;

        world nap {
            import wasi:clocks/monotonic-clock@0.2.0;
        }

        package wasi:io@0.2.0 {
            interface poll {
                resource pollable {
                    block: func();
                }
            }
        }

        package wasi:clocks@0.2.0 {
            interface monotonic-clock {
                use wasi:io/poll@0.2.0.{pollable};
                subscribe-duration: func(when: u64) -> pollable;
            }
        }
    ",
    generate_all,
});

/// Returns after an hour.
pub fn for_an_hour() {
    #[cfg(target_family = "wasm")]
    wasi::clocks::monotonic_clock::subscribe_duration(HOUR.as_secs() * 1_000_000_000).block();
    #[cfg(not(target_family = "wasm"))]
    std::thread::sleep(HOUR);
}
