//! Ports that no other test, and no outgoing connection, will take.

use std::fs::File;
use std::net::TcpListener;

pub(crate) struct Port {
    pub(crate) number: u16,
    _lock: File,
}

impl Port {
    /// Below the range that systems give to outgoing connections, and locked across processes.
    pub(crate) fn reserve() -> Self {
        let [port] = Self::reserve_adjacent();
        port
    }

    pub(crate) fn reserve_adjacent<const N: usize>() -> [Self; N] {
        // A sandbox has ports of its own, and its user only seems to be root.
        let folder = match super::sandbox::is_inside() {
            true => format!("{}/ports-{}", std::env::temp_dir().display(), std::process::id()),
            false => format!("/tmp/shoal-test-ports-{}", rustix::process::getuid().as_raw()),
        };
        let folder = std::path::Path::new(&folder);
        std::fs::create_dir_all(folder).unwrap();
        let reserve = |number: u16| {
            let lock = shoal_os::files::try_lock(&folder.join(number.to_string())).unwrap()?;
            // Connecting, since a socket bound here could linger in a child that is being started.
            std::net::TcpStream::connect(("127.0.0.1", number))
                .is_err()
                .then_some(Self { number, _lock: lock })
        };
        let run_from =
            |first| (first..).take(N).map(reserve).collect::<Option<Vec<_>>>()?.try_into().ok();
        (17_000..19_000).find_map(run_from).unwrap()
    }

    pub(crate) fn occupy(&self) -> TcpListener {
        TcpListener::bind(("127.0.0.1", self.number)).unwrap()
    }
}
