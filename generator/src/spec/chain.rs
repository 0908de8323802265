//! Reads a `[[chain]]` table, and gives the faults of its kernels their places.

use std::collections::{BTreeSet, HashMap};

use super::blocking::{by_isa, form_by_isa, within};
use super::faults::{self, Checked};
use super::form::{self, Form, Key};
use super::hints::hint;
use super::kernel::KernelSpec;
use super::module::ModuleSpec;
use super::names;
use super::node::{Node, TableNode};
use super::settings::KeySpans;
use crate::problem::limits::LINKS;
use crate::problem::rules::links::LinkFault;
use crate::problem::{Chain, ChainBlocking, ChainTuning, Isa, backquoted, check_isas};

/// The kernels of a spec by name. A faulty one has been reported already.
pub type Kernels<'a> = HashMap<&'a str, Checked<&'a (KernelSpec, KeySpans)>>;

pub fn keys() -> Vec<Key> {
    vec![
        Key::new("name", names::IDENTIFIER)
            .meaning("The chain's module: a Rust identifier, unique in the file.")
            .required(),
        Key::new("kernels", names::IDENTIFIER.list(1..=LINKS))
            .meaning("`forward` kernels of this spec; each one's `dst` is the next one's `src`.")
            .required(),
        Key::new("blocking", form_by_isa(blocking_keys()))
            .meaning("A table for each instruction set that overrides the planner."),
    ]
}

fn blocking_keys() -> Vec<Key> {
    vec![
        Key::new("cuts", Form::Integer(1..=LINKS as i64 - 1).list(0..=LINKS))
            .meaning("For each value that is stored whole, the number of kernels before it."),
        Key::new("strip_pixels", Form::at_least(1)).meaning("The output pixels of a strip."),
    ]
}

/// The chain, and whether one of its kernels names its instruction sets.
pub fn read(table: &TableNode, kernels: &Kernels) -> Checked<(ModuleSpec, bool)> {
    let name = table.required("name", "the chain's module").and_then(|node| names::kernel(&node));
    let list = table.required("kernels", "the names of its kernels, in order")?;
    let entries = list.list(LINKS)?;
    if entries.is_empty() {
        return Err(list.expected("a list of at least one kernel"));
    }
    let links = faults::all(entries.iter().map(|entry| find(entry, kernels)))?;
    let report = |LinkFault { message, places }| {
        let notes = places.iter().map(|&(index, key): &(usize, &str)| {
            let (kernel, spans) = links[index];
            let subject = if spans.has(key) { format!("the `{key}` of ") } else { String::new() };
            (spans.of(key), format!("{subject}`{}` is here", kernel.name))
        });
        entries[places[places.len() - 1].0].place.fault_with(message, notes.collect())
    };
    let named = links.iter().map(|(kernel, _)| (kernel.name.clone(), kernel.problem.clone()));
    let chain = Chain::new(named.collect()).map_err(|broken| {
        broken.into_iter().map(report).reduce(|first, _| first).expect("a refusal has a fault")
    });
    let isas = isas(&links).map_err(report);
    let is_dynamic = links[0].0.problem.is_open();
    let blocking = table.optional("blocking", |node| {
        by_isa(node, |node, _| read_blocking(node, links.len(), is_dynamic))
    });
    let tuning = ChainTuning {
        links: links.iter().map(|(kernel, _)| kernel.tuning.clone()).collect(),
        blocking: blocking?.unwrap_or_default(),
    };
    let names_isa = links.iter().any(|(_, spans)| spans.has("isa"));
    Ok((ModuleSpec { name: name?, chain: chain?, isas: isas?, tuning }, names_isa))
}

fn find<'a>(entry: &Node, kernels: &Kernels<'a>) -> Checked<&'a (KernelSpec, KeySpans)> {
    let name = entry.string()?;
    kernels.get(name).copied().unwrap_or_else(|| {
        let guess = hint(name, &Vec::from_iter(kernels.keys().copied()));
        let guess = guess.map(|hint| format!("; {hint}")).unwrap_or_default();
        Err(entry
            .fault(format_args!("is {}, which is no kernel of this spec{guess}", backquoted(name))))
    })
}

/// Those that some kernel has and all can take, and that are in each `isa` that is written.
fn isas(links: &[&(KernelSpec, KeySpans)]) -> Result<Vec<Isa>, LinkFault> {
    let suits = |isa: &Isa| {
        let allows = |(KernelSpec { problem, isas, .. }, spans): &&(KernelSpec, KeySpans)| {
            isas.contains(isa)
                || !spans.has("isa")
                    && check_isas(&[*isa], problem.types, &problem.post_ops).is_ok()
        };
        links.iter().any(|(kernel, _)| kernel.isas.contains(isa)) && links.iter().all(allows)
    };
    let isas = Vec::from_iter(Isa::ALL.iter().copied().filter(suits));
    if !isas.is_empty() {
        return Ok(isas);
    }
    let naming = (0..links.len()).filter(|&index| links[index].1.has("isa"));
    Err(LinkFault {
        message: "no instruction set in `isa` suits all kernels of this chain".to_owned(),
        places: naming.map(|index| (index, "isa")).collect(),
    })
}

fn read_blocking(node: &Node, links: usize, is_dynamic: bool) -> Checked<ChainBlocking> {
    let table = node.table(&form::names(&blocking_keys()))?;
    let cut = |entry: &Node| match links {
        _ if is_dynamic => Err(entry.fault(
            "cannot work: a `dynamic` chain is never cut, since its scratch has a fixed size",
        )),
        1 => Err(entry.fault("cannot work: the chain has only one kernel")),
        _ => Ok(within(entry, 1..=links as i64 - 1, ", the kernels before the cut")? as usize),
    };
    let cuts = table.optional("cuts", |node| faults::all(node.list(LINKS)?.iter().map(cut)));
    let strip_pixels = table.optional("strip_pixels", Node::positive);
    let cuts = cuts?.map(|cuts| Vec::from_iter(BTreeSet::from_iter(cuts)));
    Ok(ChainBlocking { cuts, strip_pixels: strip_pixels? })
}
