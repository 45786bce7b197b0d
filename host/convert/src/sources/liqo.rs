//! Liqo's `ResourceOffer`, as the terms that its lender applies.

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::quantity;
use crate::scope::Scope;

const DISK: &str = "ephemeral-storage";

pub(super) fn convert_offer(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let (root, spec) = (object.root(), object.get("spec"));
    if scope.is_task {
        out.decline(&root, "a task cannot hold an offer; make it a document of its own");
        return Ok(());
    } else if spec.get("withdrawalTimestamp").is_given() {
        out.decline(&root, "it is withdrawn; remove spec.withdrawalTimestamp to offer it again");
        return Ok(());
    }
    let mut offer = Draft::named(&root, object.get("metadata.name"))?;
    out.decline(&spec.get("clusterId"), "an offer has the id of the cluster that it is applied to");
    offer.put("quota", convert_quota(&spec.get("resourceQuota.hard").require()?, out)?);
    offer.copy_entries("labels", &spec.get("labels"))?;
    set_prices(&mut offer, &spec.get("prices"), out)?;
    let images = spec.get("images");
    for image in images.items()? {
        image.get("names").items()?.iter().try_for_each(|name| offer.push_text("images", name))?;
    }
    out.note(&images, "the borrower may boot only what the offer's `images` list; add VMs' images");
    for class in spec.get("storageClasses").items()? {
        let mut entry = Draft::named(&class, class.get("storageClassName"))?;
        if class.get("default").flag()? == Some(true) {
            entry.set("default", &class.get("default"), true);
        }
        offer.push("storage_classes", entry);
    }
    out.add("offer", offer);
    Ok(())
}

fn convert_quota(hard: &Field<'_>, out: &mut Output) -> Result<Draft> {
    let find = |name: &str| {
        let under = |prefix: &str| hard.key(&format!("{prefix}{name}"));
        under("").or(under("limits.")).or(under("requests."))
    };
    let mut quota = Draft::table(hard);
    let (cpu, memory, disk) = (find("cpu").require()?, find("memory").require()?, find(DISK));
    quota.set("cpu", &cpu, quantity::take_whole_number(&cpu, out)?);
    quota.set("memory", &memory, quantity::take_size(&memory)?);
    if disk.is_given() {
        quota.set("disk", &disk, quantity::take_size(&disk)?);
        out.note(&disk, "with a `disk` in the quota, every lent VM must give one");
    }
    for (key, amount) in hard.entries()? {
        let name = key.trim_start_matches("limits.").trim_start_matches("requests.");
        if is_custom(name) && find(name).location.path == amount.location.path {
            *quota.key(name) = Draft::value(&amount, quantity::take_whole_number(&amount, out)?);
        }
    }
    Ok(quota)
}

fn set_prices(offer: &mut Draft, prices: &Field<'_>, out: &mut Output) -> Result<()> {
    for (key, field) in prices.entries()? {
        let name = if key == DISK { "disk" } else { key };
        if (["cpu", "memory", "disk"].contains(&name) || is_custom(name))
            && let Some(price) = field.number(quantity::parse)?
        {
            *offer.at("prices").key(name) = Draft::value(&field, price);
            out.note(prices, "Liqo gives them no unit; shoal reads them per hour, and per GiB");
        }
    }
    Ok(())
}

/// Whether a resource is a device, such as `example.com/gpu`. Kubernetes' own resources, such as
/// `pods`, count Kubernetes objects and do not convert.
fn is_custom(name: &str) -> bool {
    name == "gpu"
        || name
            .split_once('/')
            .is_some_and(|(domain, _)| domain.contains('.') && !domain.ends_with("k8s.io"))
}
