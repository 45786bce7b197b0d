//! A VM's size, while it changes from one boot to the next.
//!
//! Invariants: a provider is given one size for the whole of a boot. `status.size` is the most that
//! the guest may take: it covers the old size until a later boot is seen to run, and the new size
//! before any boot is given that.

use shoal_cluster::kinds::{NextSize, Resize, ResizeState};
use shoal_model::Resources;

use crate::vm::LocalVm;

impl LocalVm {
    /// What the guest may take now, whatever its next boot is to have.
    pub fn size_in_use(&self) -> &Resources {
        self.status.resize.as_ref().map_or(&self.status.size, |resize| &resize.in_use)
    }

    /// Records the size that the next boot is to have, or that none is asked for.
    pub fn set_next_size(&mut self, next: Option<NextSize>) {
        self.change_sizes(|resize| resize.next = next);
    }

    /// Gives the booked size, if there is one, to a boot of which the provider has not heard yet.
    pub fn take_next_size(&mut self) {
        if let Some(NextSize { sizing, outlook: ResizeState::Booked(size) }) =
            self.status.next_size().cloned()
        {
            (self.spec, self.status.sizing) = (self.spec.resized(sizing).into(), Some(sizing));
            self.change_sizes(|resize| {
                *resize = Resize { in_use: resize.in_use.cover(&size), current: size, next: None };
            });
        }
    }

    /// Gives up the room of earlier boots, once this boot has been seen to run.
    pub(crate) fn finish_resize(&mut self) {
        if self.status.resize.is_some() {
            self.change_sizes(|resize| resize.in_use = resize.current.clone());
        }
    }

    /// Works out an adopted VM's size. Its spec may have a size that it has yet to be given, and
    /// its last claim may be from before a resize.
    pub(crate) fn recall_size(&mut self, listed: &Resources, can_resize: bool) {
        let asked = self.spec.sizing();
        let is_known = can_resize || self.status.sizing.is_some();
        let given = if is_known { self.status.given_sizing(asked) } else { asked };
        (self.spec, self.status.sizing) = (self.spec.resized(given).into(), Some(given));
        self.change_sizes(|resize| resize.in_use = resize.in_use.cover(listed));
    }

    fn change_sizes(&mut self, change: impl FnOnce(&mut Resize)) {
        let status = &mut self.status;
        let steady =
            || Resize { current: status.size.clone(), in_use: status.size.clone(), next: None };
        let mut resize = status.resize.take().map_or_else(steady, |resize| *resize);
        change(&mut resize);
        status.size = match &resize.next {
            Some(NextSize { outlook: ResizeState::Booked(size), .. }) => resize.in_use.cover(size),
            _ => resize.in_use.clone(),
        };
        let is_steady = resize.next.is_none() && resize.in_use == resize.current;
        status.resize = (!is_steady).then(|| resize.into());
    }
}
