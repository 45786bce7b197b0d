//! A policy's export, and its look-ups on hosts.

use std::sync::OnceLock;

use super::Export;
use super::bindings::policy::exports::shoal::plugin::ranking;
use super::bindings::policy::shoal::plugin::hosts;
use crate::policy::{self, Host, Policy, Request, Size, Supply, Verdict};

impl<P: Policy> ranking::Guest for Export<P> {
    fn rank(
        ranking::Request { name, image, labels, priority, spec }: ranking::Request,
        settings: String,
        candidates: Vec<ranking::Candidate>,
    ) -> Result<Vec<ranking::Verdict>, String> {
        super::report_panics();
        let policy: P = policy::load(&crate::parse::value("settings", settings.as_bytes())?)?;
        let image = Some(image).filter(|image| !image.is_empty());
        let vm = Request { name, image, priority, labels, spec, parsed_spec: OnceLock::new() };
        let hosts: Vec<Host> = (0..).zip(candidates).map(host).collect();
        let verdicts = policy.rank(&vm, &hosts)?.into_iter().map(|verdict| match verdict {
            Verdict::Score(score) => ranking::Verdict::Score(score),
            Verdict::Reject(why) => ranking::Verdict::Reject(why),
        });
        Ok(verdicts.collect())
    }
}

fn host((position, candidate): (u32, ranking::Candidate)) -> Host {
    let size = |ranking::Size { cpu, memory_mib, disk_mib }| Size { cpu, memory_mib, disk_mib };
    Host {
        capacity: size(candidate.capacity),
        used: size(candidate.used),
        needs: size(candidate.needs),
        vms: candidate.vms,
        price: candidate.price,
        remote: candidate.remote,
        facts: HostFacts { position },
    }
}

#[derive(Clone, Debug)]
pub(crate) struct HostFacts {
    position: u32,
}

impl HostFacts {
    pub(crate) fn name(&self) -> String {
        hosts::name(self.position)
    }

    pub(crate) fn label(&self, key: &str) -> Option<String> {
        hosts::label(self.position, key)
    }

    pub(crate) fn resource(&self, name: &str) -> Supply {
        let hosts::Supply { capacity, used } = hosts::custom_resource(self.position, name);
        Supply { capacity, used }
    }

    pub(crate) fn has_image(&self, image: &str) -> bool {
        hosts::has_image(self.position, image)
    }

    pub(crate) fn vms_with_label(&self, key: &str, value: &str) -> u32 {
        hosts::vms_with_label(self.position, key, value)
    }

    pub(crate) fn recent_vms_with_label(&self, key: &str, value: &str) -> u32 {
        hosts::recent_vms_with_label(self.position, key, value)
    }
}
