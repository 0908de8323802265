//! Puts the plan of a chain into words.

use super::links::LinkPlan;
use super::search::ChainPlan;
use super::strips;
use crate::problem::Keyword;

impl ChainPlan {
    /// The decisions about the chain as a whole, as labelled phrases for `explain`.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let names = |part: &[LinkPlan]| Vec::from_iter(part.iter().map(|it| &*it.name)).join(" → ");
        let parts = Vec::from_iter(self.parts().map(names)).join(" | ");
        let in_strips = Vec::from_iter(self.parts().filter(|part| part.len() > 1));
        let each = |phrase: &dyn Fn(&[LinkPlan]) -> String| match &in_strips[..] {
            [] => "none".to_owned(),
            all => Vec::from_iter(all.iter().map(|part| phrase(part))).join("; "),
        };
        let values = self.links[..self.links.len() - 1].iter().map(value);
        vec![
            ("parts", parts),
            ("strips", each(&strips)),
            (
                "values",
                Some(Vec::from_iter(values).join("; "))
                    .filter(|it| !it.is_empty())
                    .unwrap_or("none".to_owned()),
            ),
            ("in cache", each(&in_cache)),
            ("done twice", each(&|part| self.done_twice(part))),
        ]
    }

    fn done_twice(&self, part: &[LinkPlan]) -> String {
        let repeated = part.iter().zip(strips::repeated(part));
        let flops: f64 = repeated.map(|(link, share)| link.problem.flops() * share).sum();
        let percent = 100.0 * flops / self.chain.flops();
        format!(
            "nothing on one thread, and {percent:.1} % of the work where a thread starts mid-image"
        )
    }
}

fn strips(part: &[LinkPlan]) -> String {
    let last = &part[part.len() - 1];
    let own = last.strips.as_ref().expect("a link that runs in strips");
    let (pixels, count) = (last.most_pixels(), strips::count(part));
    let positions = match (own.along_batch, last.problem.axes.len()) {
        (true, _) => "image(s)",
        (false, 1) => return format!("{count} of up to {pixels} pixels"),
        (false, 2) => "row(s)",
        (false, _) => "plane(s)",
    };
    format!("{count} of up to {} {positions}, or {pixels} pixels", pixels / own.pixels)
}

fn value(link: &LinkPlan) -> String {
    let (name, layout) = (&link.name, link.problem.dst_layout.word());
    let whole = kib(link.output_bytes());
    match link.writes_lines() {
        true => format!("{name} in {layout}, {} of its {whole}", kib(link.line_bytes() as f64)),
        false => format!("{name} in {layout}, all {whole}"),
    }
}

fn in_cache(part: &[LinkPlan]) -> String {
    let lines = kib(part.iter().map(|link| link.line_bytes() as f64).sum());
    format!(
        "{lines} of lines and {} of weights",
        kib(part.iter().map(LinkPlan::weight_bytes).sum())
    )
}

fn kib(bytes: f64) -> String {
    format!("{:.0} KiB", (bytes / 1024.0).ceil())
}
