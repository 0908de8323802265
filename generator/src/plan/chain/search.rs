//! Chooses the cuts of a chain, and the strips of each part.

use std::ops::Range;

use super::links::{LinkPlan, LinkPlanner};
use super::{cost, strips};
use crate::int::ceil_div;
use crate::plan::cuts::cheapest;
use crate::plan::filter::{AXES, Striping};
use crate::plan::method::Unsupported;
use crate::problem::{Chain, ChainBlocking, ChainTuning, Isa, limits};

/// The most pixels of a strip that the planner tries, unless one unit has more.
const MOST_STRIP_PIXELS: i64 = 1 << 16;
/// The share of a value that threads may compute twice, or that the smallest line buffer may hold,
/// before a cut is allowed whatever it stores.
const MOST_SHARE: f64 = 0.25;

/// Every decision about the body of a chain.
#[derive(Clone, Debug)]
pub struct ChainPlan {
    pub chain: Chain,
    pub links: Vec<LinkPlan>,
    /// The estimate for a call.
    pub nanoseconds: f64,
}

/// Some links that are planned, with their cycles.
type Planned = (f64, Vec<LinkPlan>);

struct Search<'a> {
    planner: LinkPlanner<'a>,
    blocking: ChainBlocking,
}

/// Refuses a chain whose line buffers are past the limit. Each of its kernels has been checked.
pub fn check(chain: &Chain, tuning: &ChainTuning) -> Result<(), Unsupported> {
    if !chain.first().dynamic_length {
        return Ok(());
    }
    let blocking = ChainBlocking { cuts: None, strip_pixels: Some(1) };
    let planner = LinkPlanner::new(chain, &tuning.links, Isa::Portable);
    let (_, links) = Search { planner, blocking }.part(0..chain.links().len());
    if links.iter().map(LinkPlan::line_bytes).fold(0, i64::saturating_add)
        <= limits::LINE_BUFFER_BYTES
    {
        return Ok(());
    }
    let message = "the lines that the `kernels` read of one another exceed the limit of 1 GiB for a \
                   chain with a `dynamic` length; make shorter chains";
    Err(Unsupported { key: "kernels", message: message.to_owned() })
}

/// For each cut of the fastest plan, the links before it, however much memory the cuts take. They
/// also keep each part's line buffers within the limit.
pub fn cheapest_cuts(chain: &Chain, tuning: &ChainTuning, isa: Isa) -> Vec<usize> {
    let planner = LinkPlanner::new(chain, &tuning.links, isa);
    let mut search = Search { planner, blocking: ChainBlocking::default() };
    let (_, links) = search.best(Vec::from_iter(1..chain.links().len()));
    let is_large = |link: &LinkPlan| {
        link.line_bytes() > limits::LINE_BUFFER_BYTES / chain.links().len() as i64
    };
    let is_cut = |link: &LinkPlan| !link.is_followed() || is_large(link);
    (1..links.len()).filter(|&before| is_cut(&links[before - 1])).collect()
}

impl ChainPlan {
    /// Plans a chain that passed [`check`], for any ISA.
    pub fn new(chain: &Chain, tuning: &ChainTuning, isa: Isa) -> ChainPlan {
        let blocking = tuning.blocking.get(&isa).cloned().unwrap_or_default();
        let mut search = Search { planner: LinkPlanner::new(chain, &tuning.links, isa), blocking };
        let allowed = search.allowed_cuts();
        let (cycles, links) = search.best(allowed);
        let nanoseconds = search.planner.target(0).core.nanoseconds(cycles);
        ChainPlan { chain: chain.clone(), links, nanoseconds }
    }

    /// The links between each two cuts.
    pub fn parts(&self) -> impl Iterator<Item = &[LinkPlan]> {
        self.links.split_inclusive(|link| !link.is_followed())
    }

    /// For each link that runs in strips, their number at the planned sizes.
    pub fn strip_counts(&self) -> Vec<Option<usize>> {
        let of_part = |part: &[LinkPlan]| {
            vec![(part.len() > 1).then(|| strips::count(part) as usize); part.len()]
        };
        self.parts().flat_map(of_part).collect()
    }

    /// A blocking that gives these cuts, and the strips of the first part that has any.
    pub fn blocking(&self) -> ChainBlocking {
        let cuts = (1..self.links.len()).filter(|&before| !self.links[before - 1].is_followed());
        let in_strips = self.parts().find(|part| part.len() > 1);
        ChainBlocking {
            cuts: Some(cuts.collect()),
            strip_pixels: in_strips.map(|part| part[part.len() - 1].most_pixels()),
        }
    }
}

impl Search<'_> {
    /// The cheapest plan for all links, with some of the `allowed` cuts.
    fn best(&mut self, allowed: Vec<usize>) -> Planned {
        let count = self.planner.chain.links().len();
        let bounds = Vec::from_iter([0].into_iter().chain(allowed).chain([count]));
        // The cheapest plan for the links before each bound.
        let mut best: Vec<Planned> = vec![(0.0, Vec::new())];
        for (index, &end) in bounds.iter().enumerate().skip(1) {
            let earliest = if self.blocking.cuts.is_some() { index - 1 } else { 0 };
            let options = (earliest..index).map(|start| {
                let (cycles, links) = self.part(bounds[start]..end);
                (best[start].0 + cycles, start, links)
            });
            let (cycles, start, links) = cheapest(options, |option| option.0);
            best.push((cycles, [&best[start].1[..], &links].concat()));
        }
        best.pop().expect("a chain has a link")
    }

    /// For each place where a cut may be, the links before it. Scratch follows the strips, so a
    /// value is stored whole only if it is small, or if a line buffer would be nearly as large.
    fn allowed_cuts(&mut self) -> Vec<usize> {
        let count = self.planner.chain.links().len();
        if self.planner.chain.first().is_open() || count == 1 {
            return Vec::new();
        }
        if let Some(cuts) = &self.blocking.cuts {
            return cuts.clone();
        }
        let whole = self.in_strips(0..count, self.length_axis());
        let (repeated, cache) =
            (strips::repeated(&whole), self.planner.target(0).core.l3_bytes / 4);
        let may_cut = |&before: &usize| {
            let link = &whole[before - 1];
            let held = link.line_bytes() as f64 / link.output_bytes();
            link.output_bytes() <= cache as f64 || held.max(repeated[before - 1]) > MOST_SHARE
        };
        (1..count).filter(may_cut).collect()
    }

    fn length_axis(&self) -> usize {
        AXES - self.planner.chain.first().axes.len()
    }

    /// The cheapest plan for some links without a cut among them.
    fn part(&mut self, links: Range<usize>) -> Planned {
        let (target, chain) = (self.planner.target(links.start), self.planner.chain);
        let is_cut = links.end < chain.links().len();
        if links.len() == 1 {
            let part = vec![self.planner.link(links.start, None)];
            return (cost::cycles(&part, is_cut, &target), part);
        }
        let first = chain.first();
        let has_images = (first.batch > 1 || first.dynamic_batch) && !first.dynamic_length;
        let image: i64 =
            chain.links()[links.end - 1].problem.axes.iter().map(|it| it.output).product();
        let asked = self.blocking.strip_pixels;
        let axes = match (has_images, asked) {
            (true, None) if image <= MOST_STRIP_PIXELS => vec![self.length_axis(), 0],
            (true, Some(pixels)) if pixels >= image => vec![0],
            _ => vec![self.length_axis()],
        };
        let options = axes.into_iter().map(|axis| {
            let mut part = self.in_strips(links.clone(), axis);
            let priced = self.sizes(&mut part, target.core.l2_bytes).into_iter().map(|units| {
                strips::size(&mut part, units);
                (cost::cycles(&part, is_cut, &target), units)
            });
            let (cycles, units) = cheapest(priced, |option| option.0);
            strips::size(&mut part, units);
            (cycles, part)
        });
        cheapest(options, |option| option.0)
    }

    /// The links of a part whose strips are cut across `axis`, with strips of one unit.
    fn in_strips(&mut self, links: Range<usize>, axis: usize) -> Vec<LinkPlan> {
        let mut part = Vec::new();
        for index in links.clone() {
            let (follows, is_followed) = (index > links.start, index + 1 < links.end);
            let link = self.planner.link(index, Some(Striping { axis, follows, is_followed }));
            part.push(LinkPlan { strips: Some(link.pace(axis, part.last())), ..link });
        }
        strips::size(&mut part, 1);
        part
    }

    /// The units of a strip that are worth comparing, for a part with strips of one.
    fn sizes(&self, part: &mut [LinkPlan], l2_bytes: i64) -> Vec<i64> {
        let (unit_pixels, all) = (part[part.len() - 1].most_pixels(), part[part.len() - 1].units());
        let weights: f64 = part.iter().map(LinkPlan::weight_bytes).sum();
        let mut fits = |units: i64, most_bytes: i64| {
            strips::size(part, units.max(1));
            let bytes = part.iter().map(LinkPlan::line_bytes).fold(0, i64::saturating_add);
            units <= 1 || bytes <= most_bytes
        };
        if let Some(pixels) = self.blocking.strip_pixels {
            // Strips are halved until their line buffers are within the limit.
            let sizes = std::iter::successors(Some(pixels / unit_pixels), |units| Some(units / 2));
            let fitting = sizes.filter(|&units| fits(units, limits::LINE_BUFFER_BYTES));
            return fitting.take(1).map(|units| units.max(1)).collect();
        }
        let most = (MOST_STRIP_PIXELS / unit_pixels).clamp(1, all);
        let rising = std::iter::successors(Some(1), |units| Some(units + ceil_div(*units, 4)));
        // Strips are of even size, so each number of them has a least size that gives it.
        let even = |units: i64| ceil_div(all, ceil_div(all, units));
        let sizes = rising.take_while(|&units| units < most).chain([most]).map(even);
        // Lines that have left the cache cost no more for being many, so the estimate alone would
        // let them grow with the image. Only large weights repay that, by being read less often.
        let most_bytes = (2 * l2_bytes).saturating_add(weights as i64);
        sizes.take_while(|&units| fits(units, most_bytes)).collect()
    }
}
