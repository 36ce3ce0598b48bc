//! Skewed keys as a function of the sequence number, so that the sink can repeat the choice.

/// Gives key k a share in proportion to 1 / (k + 1)^exponent, in constant time, by Walker's alias method.
pub struct Zipf {
    columns: Vec<Column>,
}

/// All columns are equally likely. Each is shared by its own key and one other.
#[derive(Clone, Copy)]
struct Column {
    /// The own key's part, out of 2^32.
    threshold: u32,
    other_key: u32,
}

impl Zipf {
    /// A distribution over at least one key.
    pub fn new(key_count: u32, exponent: f64) -> Self {
        let mut weights: Vec<f64> = (1..=key_count)
            .map(|rank| f64::from(rank).powf(-exponent))
            .collect();
        let mean = weights.iter().sum::<f64>() / f64::from(key_count);
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let mut columns: Vec<_> = (0..key_count)
            .map(|other_key| Column {
                threshold: 0,
                other_key,
            })
            .collect();
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            (0..weights.len()).partition(|&key| weights[key] < 1.0);
        while let (Some(key), Some(&donor)) = (light.pop(), heavy.last()) {
            columns[key] = Column {
                threshold: (weights[key] * f64::from(u32::MAX)) as u32,
                other_key: donor as u32,
            };
            weights[donor] -= 1.0 - weights[key];
            if weights[donor] < 1.0 {
                light.extend(heavy.pop());
            }
        }
        Self { columns }
    }

    /// The key of a message.
    pub fn key_of(&self, sequence: u64) -> usize {
        let random = fastrand::Rng::with_seed(sequence.wrapping_mul(0xd134_2543_de82_ef95)).u64(..);
        let index = (((random >> 32) * self.columns.len() as u64) >> 32) as usize;
        let column = self.columns[index];
        if (random as u32) < column.threshold {
            index
        } else {
            column.other_key as usize
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_gets_the_share_of_its_rank() {
        const DRAWS: u32 = 100_000;
        for (key_count, exponent) in [(1, 1.0), (7, 0.01), (100, 1.0), (100, 2.5)] {
            let zipf = Zipf::new(key_count, exponent);
            let mut counts = vec![0.0; key_count as usize];
            (0..DRAWS).for_each(|sequence| counts[zipf.key_of(sequence.into())] += 1.0);
            let weight = |rank: u32| f64::from(rank).powf(-exponent);
            let total: f64 = (1..=key_count).map(weight).sum();
            for (rank, count) in (1..).zip(counts) {
                let expected = f64::from(DRAWS) * weight(rank) / total;
                assert!(
                    (count - expected).abs() <= 5.0 * expected.sqrt() + 2.0,
                    "rank {rank} at {exponent}: {count}, not {expected}"
                );
            }
        }
    }
}
