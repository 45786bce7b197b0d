//! What a machine takes from the Cluster API cluster that it is part of.

use crate::field::Field;
use crate::object::Object;
use crate::scope::Scope;

/// The SSH users of `spec`, or else those of the `MicrovmCluster` that `owner` is part of.
pub(super) fn find_ssh_users<'a>(owner: &Object, spec: &Field<'a>, scope: &Scope<'a>) -> Field<'a> {
    let own = spec.get("sshPublicKeys");
    if own.value.as_array().map_or(own.is_given(), |users| !users.is_empty()) {
        return own;
    }
    let name = owner.get("spec.clusterName").or(cluster_api_label(owner, "cluster-name")).look();
    let cluster = match scope.beside(owner, "MicrovmCluster")[..] {
        [only] => Some(only),
        _ => name.and_then(|name| scope.find(owner, "MicrovmCluster", &name)),
    };
    cluster.map_or(own, |cluster| cluster.get("spec.sshPublicKeys"))
}

pub(super) fn cluster_api_label<'a>(object: &'a Object, name: &str) -> Field<'a> {
    object.get("metadata.labels").key(&format!("cluster.x-k8s.io/{name}"))
}
