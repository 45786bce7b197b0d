//! Lets a component announce news without knowing who acts on it.

use std::sync::Arc;

use parking_lot::RwLock;

type Handler<T> = Box<dyn Fn(&T) + Send + Sync>;

/// A list of handlers for one kind of news. Handlers run at once, in the order in which they
/// subscribed. A handler only notes what is to be done and wakes a task. It may read the emitter,
/// so emit with no lock held.
pub(crate) struct Signal<T = ()>(RwLock<Vec<Handler<T>>>);

impl<T> Default for Signal<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> Signal<T> {
    /// Adds a handler. The signal does not keep `component` alive, since that most often holds the
    /// emitter.
    pub(crate) fn subscribe<C: Send + Sync + 'static>(
        &self,
        component: &Arc<C>,
        handler: impl Fn(&Arc<C>, &T) + Send + Sync + 'static,
    ) -> &Self {
        let component = Arc::downgrade(component);
        self.0.write().push(Box::new(move |news| {
            component.upgrade().inspect(|component| handler(component, news));
        }));
        self
    }

    pub(crate) fn emit(&self, news: &T) {
        self.0.read().iter().for_each(|handler| handler(news));
    }
}
