//! A hash table of values as text, small enough that thousands of rules stay in the cache.

use foldhash::HashMap;

pub(crate) struct LookupTable<V> {
    short: HashMap<[u64; 2], V>,
    long: HashMap<Box<[u8]>, V>,
}

impl<V> LookupTable<V> {
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        match pack(key) {
            Some(packed) => self.short.get(&packed),
            None => self.long.get(key),
        }
    }

    #[cfg(test)]
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.short.values().chain(self.long.values())
    }
}

impl<K: AsRef<[u8]>, V> FromIterator<(K, V)> for LookupTable<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let (mut short, mut long) = (HashMap::default(), HashMap::default());
        for (key, value) in entries {
            match pack(key.as_ref()) {
                Some(packed) => short.insert(packed, value),
                None => long.insert(key.as_ref().into(), value),
            };
        }
        Self { short, long }
    }
}

/// Two words that no other key has, if it is shorter than 16 bytes.
#[inline(always)]
fn pack(key: &[u8]) -> Option<[u64; 2]> {
    let length = key.len() as u64;
    if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        // The two overlap, so the length can take the place of a byte.
        (length < 16).then(|| {
            [
                u64::from_le_bytes(*first),
                u64::from_le_bytes(*last) & !0xff | length,
            ]
        })
    } else {
        Some([
            key.iter()
                .fold(0, |word, byte| word << 8 | u64::from(*byte)),
            length,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_one_byte_or_in_length_stay_apart() {
        let mut keys = Vec::new();
        for length in 0..20 {
            keys.push(vec![0; length]);
            for position in 0..length {
                keys.push((0..length).map(|at| u8::from(at == position)).collect());
            }
        }
        let table: LookupTable<usize> = keys.iter().zip(0..).collect();
        for (key, number) in keys.iter().zip(0..) {
            assert_eq!(table.get(key), Some(&number), "{key:?}");
        }
        assert_eq!((table.get(b"absent"), table.get(&[2; 19])), (None, None));
    }
}
