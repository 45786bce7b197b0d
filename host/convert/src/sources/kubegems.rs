//! KubeGems' `EdgeTask`: other objects, bundled for one edge.

use crate::draft::Draft;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

pub(super) fn convert_task(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    if scope.is_task {
        out.decline(&object.root(), "a task cannot hold a task; make it a document of its own");
        return Ok(());
    }
    let (resources, mut members) = (object.get("spec.resources"), Vec::new());
    for resource in resources.items()? {
        scope.sources.gather(resource.value.clone(), resource.location, &mut members)?;
    }
    let earlier = out.entries.len();
    Scope { objects: &members, is_task: true, has_tart: false, ..*scope }.convert_all(out);
    // Images stay outside the task, because the catalogue belongs to the whole cluster.
    let (images, made): (Vec<_>, Vec<_>) =
        out.entries.drain(earlier..).partition(|(kind, _)| *kind == "image");
    out.entries.extend(images);
    // Applying an empty task would delete the replicas of an existing task of the same name.
    if made.is_empty() {
        out.decline(&object.root(), "none of its resources makes a VM or a pool");
        return Ok(());
    }
    resources.take();
    let mut task = Draft::named(&object.root(), object.get("metadata.name"))?;
    task.copy("host", &object.get("spec.edgeClusterName").require()?)?;
    made.into_iter().for_each(|(kind, member)| task.push(kind, member));
    out.add("task", task);
    Ok(())
}
