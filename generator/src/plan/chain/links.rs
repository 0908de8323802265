//! Plans one link for its place in a chain.

use std::collections::HashMap;
use std::rc::Rc;

use kernelgen_runtime::internal::Strips;

use crate::plan::filter::{Filter, Striping};
use crate::plan::method::{Method, Plan};
use crate::plan::target::Target;
use crate::problem::{Chain, Isa, Layout, Per, Problem, Tuning};

/// Every decision about one link.
#[derive(Clone, Debug)]
pub struct LinkPlan {
    pub name: String,
    /// As the spec has it. Its operands keep this layout.
    pub given: Problem,
    /// With the layouts of the values in between.
    pub problem: Problem,
    /// Absent for `portable`.
    pub(super) vectors: Option<Rc<Plan>>,
    /// Present if it runs a strip at a time.
    pub strips: Option<Strips>,
    pub(super) striping: Option<Striping>,
}

/// Plans links, each only once for each place.
pub(super) struct LinkPlanner<'a> {
    pub chain: &'a Chain,
    tunings: &'a [Tuning],
    isa: Isa,
    known: HashMap<(usize, Option<Striping>), LinkPlan>,
}

impl LinkPlan {
    /// For any ISA but `portable`.
    pub fn plan(&self) -> &Plan {
        self.vectors.as_ref().expect("a vector instruction set")
    }

    /// Whether the next link runs in the same strips.
    pub fn is_followed(&self) -> bool {
        self.striping.is_some_and(|striping| striping.is_followed)
    }

    /// Whether its output goes to a line buffer.
    pub fn writes_lines(&self) -> bool {
        self.is_followed() && !self.problem.embedding.is_stored
    }

    pub(super) fn method(&self) -> Option<&Method> {
        self.vectors.as_ref().map(|plan| &plan.method)
    }

    pub(super) fn filter(&self) -> Filter {
        self.vectors.as_ref().map_or_else(|| Filter::new(&self.problem), |it| it.filter().clone())
    }
}

impl<'a> LinkPlanner<'a> {
    pub fn new(chain: &'a Chain, tunings: &'a [Tuning], isa: Isa) -> Self {
        Self { chain, tunings, isa, known: HashMap::new() }
    }

    /// What a link's tuning plans for. `portable` takes the caches of the most common CPUs.
    pub fn target(&self, link: usize) -> Target {
        let isa = if self.isa == Isa::Portable { Isa::Avx2 } else { self.isa };
        Target::new(isa, self.tunings[link].core).with_caches(self.tunings[link].caches)
    }

    /// A link that runs in strips, which are yet to be sized, or else as a kernel does.
    pub fn link(&mut self, index: usize, striping: Option<Striping>) -> LinkPlan {
        let key = (index, striping);
        if !self.known.contains_key(&key) {
            self.known.insert(key, self.planned(index, striping));
        }
        self.known[&key].clone()
    }

    /// Whether a link's output keeps the spec's layout where it is stored whole: that of an operand
    /// which is read at the same offsets.
    fn keeps_layout(&self, index: usize) -> bool {
        let operands = self.chain.links()[index].problem.operands();
        operands.iter().any(|operand| operand.per == Per::Element)
    }

    fn planned(&self, index: usize, striping: Option<Striping>) -> LinkPlan {
        let is_last = index + 1 == self.chain.links().len();
        let channels_last = [
            striping.is_some_and(|it| it.follows) || index > 0 && !self.keeps_layout(index - 1),
            striping.is_some_and(|it| it.is_followed) || !is_last && !self.keeps_layout(index),
        ];
        let (link, tuning) = (&self.chain.links()[index], &self.tunings[index]);
        let mut description = link.problem.to_description();
        let layouts = [&mut description.src_layout, &mut description.dst_layout];
        for (layout, _) in layouts.into_iter().zip(channels_last).filter(|side| side.1) {
            *layout = Layout::Nhwc;
        }
        let problem = Problem::new(description).expect("no layout is smaller than `nhwc`");
        let vectors = (self.isa != Isa::Portable).then(|| {
            Rc::new(match striping {
                Some(striping) => Plan::in_strips(&problem, tuning, self.target(index), striping),
                None => Plan::for_target(&problem, tuning, self.target(index)),
            })
        });
        let (name, given) = (link.name.clone().unwrap_or_default(), link.problem.clone());
        LinkPlan { name, given, problem, vectors, strips: None, striping }
    }
}
