//! Collects faults, so that checking can go on after one.

use std::cell::RefCell;
use std::fmt;

use super::error::{LocatedFault, SHOWN, TextSpan};

/// Proof that a fault was recorded.
#[derive(Clone, Copy, Debug)]
pub struct Reported(());

pub type Checked<T> = Result<T, Reported>;

/// Like `collect`, but goes on to check the items after a faulty one.
pub fn all<T>(items: impl IntoIterator<Item = Checked<T>>) -> Checked<Vec<T>> {
    let items: Vec<_> = items.into_iter().collect();
    items.into_iter().collect()
}

#[derive(Default)]
pub struct Faults(RefCell<Vec<LocatedFault>>);

impl Faults {
    pub fn at(&self, span: TextSpan) -> Spot<'_> {
        Spot { span, faults: self }
    }

    /// Fails if any fault has been recorded.
    pub fn none(&self) -> Checked<()> {
        if self.0.borrow().is_empty() { Ok(()) } else { Err(Reported(())) }
    }

    /// Whether further faults would not be shown.
    pub fn is_full(&self) -> bool {
        self.0.borrow().len() > SHOWN
    }

    /// Labels the faults that `check` finds with a kernel's name. Those at a place that already
    /// has one are dropped, so that a bad default is reported for its first kernel only.
    pub fn in_kernel<T>(&self, name: Option<String>, check: impl FnOnce() -> T) -> T {
        let earlier = self.0.borrow().len();
        let result = check();
        let mut faults = self.0.borrow_mut();
        let mut found = faults.split_off(earlier);
        found.retain(|new| faults.iter().all(|old| old.span != new.span));
        faults
            .extend(found.into_iter().map(|fault| LocatedFault { kernel: name.clone(), ..fault }));
        result
    }

    pub fn into_vec(self) -> Vec<LocatedFault> {
        self.0.into_inner()
    }
}

/// Where in the spec a fault would be.
#[derive(Clone)]
pub struct Spot<'a> {
    pub span: TextSpan,
    faults: &'a Faults,
}

impl Spot<'_> {
    pub fn moved(&self, span: TextSpan) -> Self {
        self.faults.at(span)
    }

    pub fn fault(&self, message: impl fmt::Display) -> Reported {
        self.fault_with(message, Vec::new())
    }

    /// With other places that have a share in it.
    pub fn fault_with(
        &self,
        message: impl fmt::Display,
        notes: Vec<(TextSpan, String)>,
    ) -> Reported {
        let fault = LocatedFault { notes, ..LocatedFault::new(self.span.clone(), message) };
        self.faults.0.borrow_mut().push(fault);
        Reported(())
    }
}
