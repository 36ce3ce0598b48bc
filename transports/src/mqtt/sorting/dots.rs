//! RabbitMQ keeps topics as routing keys, and so hands each dot back as a slash.

use crate::mqtt::filters::Filters;

/// The topic with the dots of the filter that must have brought it. Unless the broker `is_suspect`, that is
/// inferred only where no filter matches it as it is.
pub fn restore(filters: &Filters, topic: &[u8], is_suspect: bool) -> Option<String> {
    if filters.dotted.is_empty() || topic.contains(&b'.') {
        return None;
    }
    let topic = str::from_utf8(topic).ok()?;
    let restored = (filters.dotted.iter()).find_map(|filter| with_dots_of(filter, topic))?;
    (is_suspect || !filters.any_matching(topic.as_bytes(), |_| true)).then_some(restored)
}

fn with_dots_of(filter: &str, topic: &str) -> Option<String> {
    let (mut levels, mut restored) = (topic.split('/'), Vec::new());
    for wanted in filter.split('/') {
        match wanted {
            "#" => restored.extend(levels.by_ref()),
            "+" => restored.push(levels.next()?),
            _ if wanted.split('.').all(|part| levels.next() == Some(part)) => restored.push(wanted),
            _ => return None,
        }
    }
    levels.next().is_none().then(|| restored.join("/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_filters_own_dots_come_back() {
        for (filter, topic, restored) in [
            (
                "spBv1.0/#",
                "spBv1/0/plant/NDATA",
                Some("spBv1.0/plant/NDATA"),
            ),
            ("spBv1.0/#", "spBv1/0", Some("spBv1.0")),
            ("+/v1.2.3", "a/v1/2/3", Some("a/v1.2.3")),
            ("+/v1.2", "a/v1/2/3", None),
            ("spBv1.0/#", "spBv1/1/a", None),
        ] {
            assert_eq!(super::with_dots_of(filter, topic).as_deref(), restored);
        }
    }
}
