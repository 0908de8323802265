//! The search under a simulated clock, and the edits to a spec.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kernelgen::execute::RunError;
use kernelgen::problem::{Algorithm, AlgorithmChoice, Blocking, ChainBlocking, Isa, TileSource};
use kernelgen::spec::{KernelSpec, ModuleSpec, Spec};
use tempfile::TempDir;

use super::candidate::{Candidate, SearchSpace};
use super::chain_space::ChainSpace;
use super::edit;
use super::search::{self, Outcome};
use super::space::Space;
use super::store::Store;
use super::timer::Timer;

const DEFAULTS: &str =
    "[defaults]\nin_channels = 32\nout_channels = 32\ninput_size = [12, 12]\nkernel_size = 3\n";
const UNROLL: Option<Blocking> = Some(Blocking { unroll: Some(2), ..NOTHING });
const NOTHING: Blocking = Blocking {
    algorithm: None,
    tile_rows: None,
    tile_vectors: None,
    unroll: None,
    reduction_block: None,
    row_block: None,
    channel_block: None,
    order: None,
    source: None,
    winograd_tile: None,
    schedule: None,
    tuned: AlgorithmChoice { algorithm: None, winograd_tile: None, schedule: None },
};

fn kernels(text: &str) -> Vec<KernelSpec> {
    Spec::parse(text, Path::new("spec.toml")).unwrap().kernels
}

fn modules(text: &str) -> Vec<ModuleSpec> {
    Spec::parse(text, Path::new("spec.toml")).unwrap().modules().collect()
}

fn kernel(keys: &str) -> KernelSpec {
    kernels(&format!("{DEFAULTS}[[kernel]]\nname = 'k'\n{keys}")).remove(0)
}

/// A machine on which a call takes what `cost` says in milliseconds, give or take `jitter` for
/// each turn and for each load.
struct Simulation<B> {
    cost: fn(&B) -> f64,
    jitter: f64,
    random: fastrand::Rng,
    seconds: f64,
}

impl<B> Simulation<B> {
    fn disturbed(&mut self, seconds: f64) -> f64 {
        seconds * (1.0 + self.jitter * self.random.f64())
    }
}

impl<B> Timer<B> for Simulation<B> {
    type Loaded = f64;

    fn elapsed(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    fn load(&mut self, candidate: &Candidate<B>) -> Result<f64, RunError> {
        Ok(self.disturbed((self.cost)(&candidate.resolved) / 1e3))
    }

    fn turn(&mut self, loaded: &f64) -> f64 {
        let seconds = self.disturbed(*loaded);
        self.seconds += seconds;
        seconds
    }

    fn relocate(&mut self) -> Result<(), RunError> {
        Ok(())
    }
}

fn simulate(
    keys: &str,
    budget: f64,
    jitter: f64,
    cost: fn(&Blocking) -> f64,
) -> (Outcome<Blocking>, f64) {
    let (kernel, random) = (kernel(keys), fastrand::Rng::with_seed(1));
    let mut machine = Simulation { cost, jitter, random, seconds: 0.0 };
    let budget = Duration::from_secs_f64(budget);
    let outcome = search::run(&Space::new(&kernel, Isa::Avx2), &mut machine, budget).unwrap();
    (outcome, machine.seconds)
}

#[test]
fn a_search_leaves_a_bad_blocking_for_the_best() {
    let cost = |blocking: &Blocking| {
        let misses = [
            blocking.algorithm != Some(Algorithm::Direct),
            blocking.source != Some(TileSource::Band),
            blocking.tile_vectors != Some(1),
        ];
        let slowness = if blocking.tile_rows == Some(1) { 5.0 } else { 1.0 };
        slowness * (1.0 + 0.2 * misses.iter().filter(|&&miss| miss).count() as f64)
    };
    let (outcome, _) = simulate("blocking.avx2 = { tile_rows = 1, unroll = 1 }", 2.0, 0.02, cost);
    let (winner, seconds) = outcome.winner.unwrap();
    assert_eq!(cost(&winner.resolved), 1.0);
    let gain = outcome.planner.1 / seconds;
    assert!((gain / cost(&outcome.planner.0.resolved) - 1.0).abs() < 0.03, "{gain}");
}

#[test]
fn noise_is_no_gain_and_the_budget_holds() {
    let (outcome, seconds) = simulate("blocking.avx2.tile_rows = 2", 0.3, 0.2, |_| 1.0);
    assert!(outcome.winner.is_none() && outcome.candidates > 5 && outcome.noise > 0.01);
    assert!(seconds < 0.33, "{seconds}");
}

#[test]
fn a_good_blocking_stays_whatever_the_budget() {
    let cost = |blocking: &Blocking| if blocking.tile_rows == Some(1) { 1.0 } else { 2.0 };
    for budget in [0.0, 0.5] {
        let (outcome, _) = simulate("blocking.avx2.tile_rows = 1", budget, 0.0, cost);
        assert_eq!(outcome.winner.unwrap().0.asked, Blocking { tile_rows: Some(1), ..NOTHING });
    }
}

#[test]
fn each_step_gives_a_table_that_a_spec_accepts_and_the_same_program() {
    for keys in ["algorithm = 'direct'", "algorithm = 'winograd'", "pass = 'backward_weights'"] {
        let own = kernel(keys);
        let space = Space::new(&own, Isa::Avx2);
        let start = space.candidate(space.methods()[0]);
        let steps = space.steps().into_iter().take(16).filter_map(|step| space.take(step, &start));
        for candidate in steps.chain(space.methods()).map(|asked| space.candidate(asked)) {
            let table = edit::inline(&space.table(Some(&candidate)).unwrap());
            let read =
                kernel(&format!("{keys}\nblocking.avx2 = {table}")).tuning.blocking[&Isa::Avx2];
            assert!(space.candidate(read).has_program_of(&candidate), "{keys}: {table}");
        }
    }
}

/// The table that a search leaves for a kernel with these keys.
fn tuned(keys: &str, cost: fn(&Blocking) -> f64) -> Option<Blocking> {
    let own = kernel(keys);
    let (space, (outcome, _)) = (Space::new(&own, Isa::Avx2), simulate(keys, 5.0, 0.0, cost));
    let table = space.table(outcome.winner.map(|(winner, _)| winner).as_ref())?;
    // It must also be one that a spec accepts.
    Some(kernel(&format!("blocking.avx2 = {}", edit::inline(&table))).tuning.blocking[&Isa::Avx2])
}

/// Fewer rows always gain, so that a search beats the planner under any algorithm.
fn cost_of(blocking: &Blocking, is_slow: bool) -> f64 {
    (1.0 + 3.0 * f64::from(is_slow)) * (1.0 + 0.05 * blocking.tile_rows.unwrap() as f64)
}

fn direct_is_fast(blocking: &Blocking) -> f64 {
    cost_of(blocking, blocking.algorithm != Some(Algorithm::Direct))
}

fn winograd_is_fast(blocking: &Blocking) -> f64 {
    cost_of(blocking, blocking.winograd_tile != Some(3))
}

#[test]
fn the_users_choice_of_algorithm_stays() {
    for (choice, cost) in [
        ("algorithm = 'direct'", winograd_is_fast as fn(&Blocking) -> f64),
        ("algorithm = 'winograd'", direct_is_fast),
        ("winograd_tile = 2", winograd_is_fast),
        ("schedule = 'staged'", direct_is_fast),
    ] {
        let keys = format!("blocking.avx2 = {{ {choice} }}");
        let own = kernel(&keys).tuning.blocking[&Isa::Avx2];
        assert_eq!(tuned(&keys.replace('}', ", unroll = 3 }"), |_| 1.0), Some(own));

        let first = tuned(&keys, cost).unwrap();
        assert!(first.tile_rows.is_some(), "{choice}");
        let second = tuned(&format!("blocking.avx2 = {}", edit::inline(&first)), cost).unwrap();
        for table in [first, second] {
            assert_eq!(table.choice_apart_from(table.tuned), own.choice_apart_from(own.tuned));
        }
    }
}

#[test]
fn a_tuned_choice_of_algorithm_is_made_anew_unless_it_was_edited() {
    let first = tuned("", direct_is_fast).unwrap();
    assert_eq!([first.algorithm, first.tuned.algorithm], [Some(Algorithm::Direct); 2]);
    let keys = format!("blocking.avx2 = {}", edit::inline(&first));
    assert_eq!(tuned(&keys, winograd_is_fast).unwrap().winograd_tile, Some(3));
    assert_eq!(tuned(&keys, |_| 1.0), None);

    let edited = "blocking.avx2 = { algorithm = 'direct', tuned = ['winograd', 3, 'fused'] }";
    assert_eq!(tuned(edited, winograd_is_fast).unwrap().algorithm, Some(Algorithm::Direct));
}

#[test]
fn winograd_stays_asked_for_where_it_does_not_apply() {
    let table = tuned("kernel_size = 1\nblocking.avx2.winograd_tile = 2", direct_is_fast).unwrap();
    assert_eq!((table.algorithm, table.winograd_tile), (None, Some(2)));
}

fn edited(text: &str, blocking: Option<Blocking>) -> String {
    edit::set(text, 0, &kernels(text)[0].tuning.blocking, Isa::Avx2, blocking).unwrap()
}

#[test]
fn an_edit_keeps_the_form_and_the_comments() {
    let head = format!("{DEFAULTS}\n# First\n[[kernel]]\nname   = 'k' # k\n");
    let tail = "\n# Second\n[[kernel]]\nname = 'other'\n";
    // What follows the name: before, with a new table, and with none.
    for [before, set, removed] in [
        ["", "blocking.avx2 = { unroll = 2 }\n", ""],
        ["blocking.AVX2 = { row_block = 1 }\n", "blocking.AVX2 = { unroll = 2 }\n", ""],
        [
            "# why\nblocking.avx2 = { unroll = 1 } # how\n",
            "# why\nblocking.avx2 = { unroll = 2 } # how\n",
            "# why\nblocking.avx2 = {} # how\n",
        ],
        [
            "blocking = { avx512 = { unroll = 1 } }\n",
            "blocking = { avx512 = { unroll = 1 }, avx2 = { unroll = 2 } }\n",
            "blocking = { avx512 = { unroll = 1 } }\n",
        ],
        [
            "blocking.avx2.row_block = 1 # why\n",
            "# why\nblocking.avx2.unroll = 2\n",
            "# why\nblocking.avx2 = {}\n",
        ],
        ["[kernel.blocking.avx2]\nunroll = 1\n", "[kernel.blocking.avx2]\nunroll = 2\n", ""],
        [
            "[kernel.blocking.avx2]\n# why\nrow_block = 1\n",
            "[kernel.blocking.avx2]\n# why\nunroll = 2\n",
            "# why\n[kernel.blocking.avx2]\n",
        ],
        [
            "[kernel.blocking.avx512]\nunroll = 1\n",
            "\n[kernel.blocking]\navx2 = { unroll = 2 }\n[kernel.blocking.avx512]\nunroll = 1\n",
            "[kernel.blocking.avx512]\nunroll = 1\n",
        ],
    ] {
        let spec = |middle| format!("{head}{middle}{tail}");
        let saved = |middle| format!("\u{feff}{}", spec(middle).replace('\n', "\r\n"));
        assert_eq!(edited(&spec(before), UNROLL), spec(set));
        assert_eq!(edited(&saved(before), UNROLL), saved(set));
        assert_eq!(edited(&spec(before), None), spec(removed));
    }
}

#[test]
fn an_edit_keeps_what_the_defaults_gave() {
    let spec = |own| format!("{DEFAULTS}blocking.avx2.unroll = 1\n[[kernel]]\nname = 'k'\n{own}");
    assert_eq!(edited(&spec(""), None), spec("blocking = {}\n"));
    let spec = |own| spec(own).replace("avx2.unroll", "avx512.unroll");
    let both = "blocking.avx512 = { unroll = 1 }\nblocking.avx2 = { unroll = 2 }\n";
    assert_eq!(edited(&spec(""), UNROLL), spec(both));
}

#[test]
fn an_edit_reaches_into_a_list_of_kernels() {
    let spec = |own| {
        format!("kernel = [\n  {{ name = 'k'{own} }}, # k\n  {{ name = 'l' }},\n]\n{DEFAULTS}")
    };
    let set = spec(", blocking.avx2 = { unroll = 2 }");
    assert_eq!(edited(&spec(""), UNROLL), set);
    assert_eq!(edited(&set, None), spec(""));
}

#[test]
fn edits_made_meanwhile_survive() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("spec.toml");
    let text = format!("{DEFAULTS}[[kernel]]\nname = 'a'\n[[kernel]]\nname = 'b'\n");
    fs::write(&path, &text).unwrap();
    let (timed, mut store) = (modules(&text), Store::open(&path, None).unwrap());

    fs::write(&path, "half [typed").unwrap();
    store.record(&timed[0], Isa::Avx2, UNROLL);
    assert_eq!(fs::read_to_string(&path).unwrap(), "half [typed");

    let spec =
        |own| format!("{DEFAULTS}[[kernel]]\nname = 'b'\nbatch = 2\n[[kernel]]\nname = 'a'\n{own}");
    fs::write(&path, spec("")).unwrap();
    store.record(&timed[1], Isa::Avx2, UNROLL);
    assert_eq!(fs::read_to_string(&path).unwrap(), spec("blocking.avx2 = { unroll = 2 }\n"));
    assert_eq!(store.notes(), ["`b` was edited meanwhile, and is left as it is"]);

    fs::remove_file(&path).unwrap();
    store.record(&timed[0], Isa::Avx512, UNROLL);
    let error = store.close().unwrap_err().to_string();
    assert!(error.contains("a: blocking.avx512 = { unroll = 2 }"), "{error}");
}

#[test]
fn runs_at_the_same_time_lose_no_result() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("spec.toml");
    let tables = (0..12).map(|index| format!("[[kernel]]\nname = 'k{index}'\n"));
    let text = DEFAULTS.to_owned() + &String::from_iter(tables);
    fs::write(&path, &text).unwrap();
    let (timed, isas) = (modules(&text), [Isa::Avx512, Isa::Avx2, Isa::Sse41]);
    let run = |isa| {
        let mut store = Store::open(&path, None).unwrap();
        timed.iter().for_each(|kernel| store.record(kernel, isa, UNROLL));
        store.close().unwrap();
    };
    std::thread::scope(|scope| isas.into_iter().for_each(|isa| _ = scope.spawn(move || run(isa))));
    assert_eq!(fs::read_to_string(&path).unwrap().matches("unroll = 2").count(), 12 * isas.len());
}

#[cfg(unix)]
#[test]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = TempDir::new().unwrap();
    let [path, link] = ["spec.toml", "link.toml"].map(|name| folder.path().join(name));
    fs::write(&path, format!("{DEFAULTS}[[kernel]]\nname = 'k'\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("spec.toml", &link).unwrap();
    Store::open(&link, None).unwrap().record(&kernel("").into(), Isa::Avx2, UNROLL);
    assert!(link.is_symlink() && fs::read_to_string(&path).unwrap().contains("unroll = 2"));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

/// A spec whose last table is a chain of three links with these keys.
fn chain_spec(defaults: &str, keys: &str) -> String {
    let kernels = "[[kernel]]\nname = 'a'\n[[kernel]]\nname = 'b'\n";
    let chain = "[[chain]]\nname = 'c'\nkernels = ['a', 'b', 'a']\n";
    format!("{DEFAULTS}padding = 1\nalgorithm = 'direct'\n{defaults}\n{kernels}{chain}{keys}")
}

fn chain(defaults: &str, keys: &str) -> ModuleSpec {
    modules(&chain_spec(defaults, keys)).remove(2)
}

#[test]
fn a_search_finds_the_best_cuts_and_strips_of_a_chain() {
    let cost = |blocking: &ChainBlocking| {
        let cuts = blocking.cuts.as_ref().unwrap();
        let misses = usize::from(cuts.contains(&1)) + usize::from(!cuts.contains(&2));
        let strips = blocking.strip_pixels.map_or(0.2, |it| 0.1 * (it as f64 / 36.0).ln().abs());
        1.0 + 0.5 * misses as f64 + strips
    };
    let own = chain("", "");
    let space = ChainSpace::new(&own, Isa::Avx2);
    let mut machine =
        Simulation { cost, jitter: 0.0, random: fastrand::Rng::with_seed(1), seconds: 0.0 };
    let winner = search::run(&space, &mut machine, Duration::from_secs(5)).unwrap().winner;
    let best = ChainBlocking { cuts: Some(vec![2]), strip_pixels: Some(36) };
    assert_eq!(space.table(winner.map(|(winner, _)| winner).as_ref()), Some(best));
    assert_eq!(space.table(None), None);
}

#[test]
fn each_step_of_a_chain_gives_a_table_that_a_spec_accepts_and_the_same_program() {
    for defaults in ["batch = 3", "dynamic = ['batch']", "dynamic = ['length']"] {
        let own = chain(defaults, "");
        let space = ChainSpace::new(&own, Isa::Avx2);
        let start = space.candidate(space.methods().remove(0));
        let steps = space.steps().into_iter().filter_map(|step| space.take(step, &start));
        for candidate in steps.chain(space.methods()).map(|asked| space.candidate(asked)) {
            let table = edit::inline(&space.table(Some(&candidate)).unwrap());
            let mut read = chain(defaults, &format!("blocking.avx2 = {table}")).tuning.blocking;
            let read = space.candidate(read.remove(&Isa::Avx2).unwrap());
            assert!(read.has_program_of(&candidate), "{defaults}: {table}");
        }
    }
}

#[test]
fn a_chains_result_is_saved_only_while_its_kernels_are_as_timed() {
    const TABLE: &str = "blocking.avx2 = { cuts = [2], strip_pixels = 24 }\n";
    let result = Some(ChainBlocking { cuts: Some(vec![2]), strip_pixels: Some(24) });
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("spec.toml");
    let (defaults, read) = ("blocking.avx2.unroll = 1", || fs::read_to_string(&path).unwrap());
    fs::write(&path, chain_spec(defaults, "")).unwrap();
    let mut store = Store::open(&path, None).unwrap();
    store.record(&chain(defaults, ""), Isa::Avx2, result.clone());
    assert_eq!(read(), chain_spec(defaults, TABLE));
    store.record(&chain(defaults, TABLE), Isa::Avx2, None::<ChainBlocking>);
    assert_eq!(read(), chain_spec(defaults, ""));

    store.record(&modules(&read())[1], Isa::Avx2, UNROLL);
    store.record(&chain(defaults, ""), Isa::Avx2, result);
    assert!(read().contains("unroll = 2") && !read().contains("cuts"));
    assert_eq!(store.notes(), ["`c` was edited meanwhile, and is left as it is"]);
    store.close().unwrap();
}
