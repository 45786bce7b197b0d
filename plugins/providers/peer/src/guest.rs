//! The console and the ports of a guest, by way of the lender.

use shoal_sdk::provider::{Chunk, Error, Guest, Result, Route, Target, Vm};

use crate::Peer;
use crate::lender::{Call, Reply};
use crate::lifecycle::Phase;

const CURSOR_HEADER: &str = "shoal-cursor";
/// After the upgrade, the connection carries the port's bytes as they are.
const PROTOCOL: &str = "shoal-port";

impl Guest for Peer {
    fn console(&self, vm: &Vm, cursor: Option<&str>, _max_bytes: u32) -> Result<Chunk> {
        let asked = cursor.filter(|cursor| !cursor.is_empty()).map(str::to_owned);
        match self.send(Call::on(vm, "GET", "/console").query("cursor", asked))? {
            Reply::NoSuchVm => Ok(Chunk::new([], cursor.unwrap_or_default())),
            Reply::Invalid(why) | Reply::Gone(why) => Err(Error::Invalid(why)),
            reply => {
                let response = reply.done()?;
                let next = response.header(CURSOR_HEADER).unwrap_or_default().to_owned();
                Ok(Chunk::new(response.body, next))
            }
        }
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let Target::Port(port) = target else { return Ok(None) };
        // Looking the VM up also finds an agent of the lender that answers, for the route to use.
        let lent = self.look(vm)?.filter(|lent| lent.phase == Phase::Running);
        if !lent.ok_or_else(|| Error::try_again("the lender is not running it"))?.has_route {
            return Ok(None);
        }
        let request = self.request(&Call::on(vm, "GET", &format!("/ports/{port}")))?;
        Ok(Some(Route::Upgrade(
            request.header("connection", "upgrade").header("upgrade", PROTOCOL),
        )))
    }
}
