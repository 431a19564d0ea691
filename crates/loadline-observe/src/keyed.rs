//! The kernel's files of `key value` lines. They are read by key, since new kernels add lines.

pub(crate) fn keyed(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == key).and(words.next())?.parse().ok()
    })
}
