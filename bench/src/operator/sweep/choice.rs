//! Which of the measured settings to recommend.

/// A smaller gain is not worth a shard or a wider window, however steady the trials were.
const TOLERANCE_MIN: f64 = 0.05;

/// Indexes into the cases.
#[derive(Debug, PartialEq)]
pub struct Choice {
    /// The highest median rate.
    pub best: usize,
    /// The first case within `tolerance` of the best.
    pub recommended: usize,
    /// The share of the best rate that counts as noise.
    pub tolerance: f64,
}

/// Chooses among at least one pair of median rate and spread, ordered from the cheapest case.
pub fn choose(cases: &[(f64, f64)]) -> Choice {
    let by_rate = |left: &usize, right: &usize| cases[*left].0.total_cmp(&cases[*right].0);
    let best = (0..cases.len()).max_by(by_rate).unwrap_or(0);
    let (best_rate, spread) = cases[best];
    // The spread spans both sides of the median.
    let tolerance = (spread / 2.0).max(TOLERANCE_MIN);
    let is_close = |&(rate, _): &(f64, f64)| rate >= best_rate * (1.0 - tolerance);
    Choice {
        best,
        recommended: cases.iter().position(is_close).unwrap_or(best),
        tolerance,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_cheapest_case_within_the_noise_of_the_best() {
        let with_spread = |spread| {
            let choice = choose(&[
                (50.0, 2.0),
                (91.0, 0.0),
                (96.0, 0.0),
                (100.0, spread),
                (99.0, 0.0),
            ]);
            (choice.best, choice.recommended, choice.tolerance)
        };
        assert_eq!(with_spread(0.0), (3, 2, 0.05));
        assert_eq!(with_spread(0.2), (3, 1, 0.1));
        assert_eq!(choose(&[(50.0, 0.0), (100.0, 0.0)]).recommended, 1);
    }
}
