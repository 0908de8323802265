//! Climbs from the best starting points by duels, then confirms the result against the planner.
//!
//! Only times from the same round are compared, as the logarithm of their ratio. The best of many
//! noisy duels is partly luck, so the verdict rests on new measurements alone.

use std::time::Duration;

use kernelgen::execute::RunError;
use kernelgen::timing::median;

use super::candidate::{Candidate, SearchSpace};
use super::table::Table;
use super::timer::Timer;

/// The share of the budget for the search. The rest is for confirming.
const SEARCH_SHARE: f64 = 0.72;
/// A candidate is not run if its estimate is this many times that of the one it challenges.
pub const HOPELESS: f64 = 2.5;
/// A starting point whose lag exceeds this is not climbed from.
const PROMISING_LAG: f64 = 0.25;
/// After so many rounds of a duel, a challenger gives up unless its lag is below this.
const HURDLES: [(usize, f64); 4] = [(1, 0.3), (2, 0.06), (4, 0.0), (9, -0.007)];
/// The confirmation's heats, each with its buffers at new addresses.
const HEATS: usize = 6;
/// Student's t for [`HEATS`] − 1 degrees of freedom, one-sided at 97.5 %.
const STANDARD_ERRORS: f64 = 2.57;
/// A smaller gain is not worth a table in the spec.
const LEAST_NOISE: f64 = 0.01;

/// Each candidate comes with the seconds of a call.
pub struct Outcome<B> {
    pub planner: (Candidate<B>, f64),
    /// `None` unless one beats the planner's choice by more than the noise.
    pub winner: Option<(Candidate<B>, f64)>,
    /// The relative gain that the confirmation could not tell from none.
    pub noise: f64,
    /// The distinct programs that ran.
    pub candidates: usize,
}

struct Search<'a, B, S, T> {
    space: &'a S,
    timer: &'a mut T,
    deadline: Duration,
    asked: Vec<B>,
    tried: Vec<Candidate<B>>,
}

pub fn run<B: Table>(
    space: &impl SearchSpace<B>,
    timer: &mut impl Timer<B>,
    budget: Duration,
) -> Result<Outcome<B>, RunError> {
    let planner = space.candidate(B::default());
    let present = space.present().map(|blocking| space.candidate(blocking));
    let present = present.filter(|present| !present.has_program_of(&planner));
    let mut finalists: Vec<_> = [planner].into_iter().chain(present).collect();

    let deadline = budget.mul_f64(SEARCH_SHARE);
    let mut search = Search { space, timer, deadline, asked: Vec::new(), tried: finalists.clone() };
    let best = search.best()?;
    let candidates = search.tried.len();
    if !finalists.iter().any(|finalist| finalist.has_program_of(&best)) {
        finalists.push(best);
    }

    let heats = heats(&finalists, timer, budget - deadline)?;
    // A tie goes to the earlier: the planner's choice, then what the spec already says.
    let (mut leader, mut noise) = (0, LEAST_NOISE);
    for challenger in 1..finalists.len() {
        let (over_planner, over_leader) =
            (lead(&heats, challenger, 0), lead(&heats, challenger, leader));
        let wins = [over_planner, over_leader].iter().all(|(lead, noise)| lead > noise);
        if wins || leader == 0 {
            noise = over_planner.1;
        }
        if wins {
            leader = challenger;
        }
    }
    let seconds = median(heats.iter().map(|heat| heat.seconds).collect());
    let winner_seconds = seconds / lead(&heats, leader, 0).0.exp();
    let winner = (leader > 0).then(|| (finalists[leader].clone(), winner_seconds));
    Ok(Outcome { planner: (finalists.swap_remove(0), seconds), winner, noise, candidates })
}

impl<B: Table, S: SearchSpace<B>, T: Timer<B>> Search<'_, B, S, T> {
    /// `tried` starts as the planner's choice and the spec's, which run whatever the budget.
    fn best(&mut self) -> Result<Candidate<B>, RunError> {
        let planner = self.tried[0].clone();
        let loaded = self.timer.load(&planner)?;
        let mut starts = vec![(0.0, planner.clone())];
        let mut methods = self.space.methods().into_iter();
        let mut next = self.tried.get(1).cloned();
        while let Some(start) =
            next.take().or_else(|| methods.find_map(|method| self.untried(method, &planner)))
        {
            starts.push((self.duel(&loaded, &start)?.0, start));
        }
        drop(loaded);
        starts.sort_by(|a, b| a.0.total_cmp(&b.0));

        let (least, first) = starts.remove(0);
        let (mut best, mut loaded) = self.climb(first)?;
        for (lag, start) in starts {
            if lag - least > PROMISING_LAG || self.is_late() {
                break;
            }
            let (summit, _) = self.climb(start)?;
            if let (_, Some(winner)) = self.duel(&loaded, &summit)? {
                (best, loaded) = (summit, winner);
            }
        }
        Ok(best)
    }

    /// Goes round the steps, repeating one that gains, until none does.
    fn climb(&mut self, mut best: Candidate<B>) -> Result<(Candidate<B>, T::Loaded), RunError> {
        let mut loaded = self.timer.load(&best)?;
        let steps = self.space.steps();
        let (mut index, mut failures) = (0, 0);
        while failures < steps.len() {
            let blocking = self.space.take(steps[index], &best);
            if let Some(next) = blocking.and_then(|blocking| self.untried(blocking, &best))
                && let (_, Some(winner)) = self.duel(&loaded, &next)?
            {
                (best, loaded, failures) = (next, winner, 0);
            } else {
                (index, failures) = ((index + 1) % steps.len(), failures + 1);
            }
        }
        Ok((best, loaded))
    }

    /// The candidate for a blocking, if it is new, stands a chance, and there is time.
    fn untried(&mut self, blocking: B, incumbent: &Candidate<B>) -> Option<Candidate<B>> {
        if self.is_late() || self.asked.contains(&blocking) {
            return None;
        }
        self.asked.push(blocking.clone());
        let limit = HOPELESS * incumbent.estimated_nanoseconds;
        let candidate = self.space.candidate_within(blocking, limit)?;
        if self.tried.iter().any(|tried| tried.has_program_of(&candidate)) {
            return None;
        }
        self.tried.push(candidate.clone());
        Some(candidate)
    }

    /// The challenger's lag, and the challenger if it wins.
    fn duel(
        &mut self,
        incumbent: &T::Loaded,
        challenger: &Candidate<B>,
    ) -> Result<(f64, Option<T::Loaded>), RunError> {
        let challenger = self.timer.load(challenger)?;
        let (mut lags, mut lag) = (Vec::new(), 0.0);
        for (rounds, hurdle) in HURDLES {
            while lags.len() < rounds {
                let times = round(self.timer, &[incumbent, &challenger], lags.len());
                lags.push((times[1] / times[0]).ln());
            }
            // Of two rounds the better counts, since an interruption only ever adds time.
            lags.sort_by(f64::total_cmp);
            lag = lags[(rounds - 1) / 2];
            if lag >= hurdle {
                return Ok((lag, None));
            }
            if self.is_late() {
                break;
            }
        }
        Ok((lag, (lag < 0.0).then_some(challenger)))
    }

    fn is_late(&self) -> bool {
        self.timer.elapsed() >= self.deadline
    }
}

/// One turn for each, in an order that rotates with the round's number.
fn round<B, T: Timer<B>>(timer: &mut T, loaded: &[&T::Loaded], number: usize) -> Vec<f64> {
    let mut times = vec![0.0; loaded.len()];
    for index in (0..loaded.len()).map(|turn| (turn + number) % loaded.len()) {
        times[index] = timer.turn(loaded[index]);
    }
    times
}

struct Heat {
    /// Of the first finalist.
    seconds: f64,
    /// Of each finalist behind the first.
    lags: Vec<f64>,
}

fn heats<B>(
    finalists: &[Candidate<B>],
    timer: &mut impl Timer<B>,
    budget: Duration,
) -> Result<Vec<Heat>, RunError> {
    let (start, mut number) = (timer.elapsed(), 0);
    let heat = |heat: usize| {
        timer.relocate()?;
        let loaded = finalists.iter().map(|finalist| timer.load(finalist));
        let loaded = loaded.collect::<Result<Vec<_>, _>>()?;
        // With no rival there is nothing to decide, and one round gives a time to report.
        let share = if finalists.len() > 1 { heat as f64 / HEATS as f64 } else { 0.0 };
        let mut rounds = Vec::new();
        while rounds.is_empty() || timer.elapsed() - start < budget.mul_f64(share) {
            rounds.push(round(timer, &Vec::from_iter(&loaded), number));
            number += 1;
        }
        let lag = |index: usize| {
            median(rounds.iter().map(|times| (times[index] / times[0]).ln()).collect())
        };
        let seconds = median(rounds.iter().map(|times| times[0]).collect());
        Ok(Heat { seconds, lags: (0..finalists.len()).map(lag).collect() })
    };
    (1..=HEATS).map(heat).collect()
}

/// The mean lead of one finalist over another, and the noise in it.
fn lead(heats: &[Heat], one: usize, other: usize) -> (f64, f64) {
    let leads = heats.iter().map(|heat| heat.lags[other] - heat.lags[one]);
    let count = heats.len() as f64;
    let mean = leads.clone().sum::<f64>() / count;
    let variance = leads.map(|lead| (lead - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (STANDARD_ERRORS * (variance / count).sqrt()).max(LEAST_NOISE))
}
