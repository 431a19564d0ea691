//! A bounded, mergeable histogram of durations: microseconds, in buckets under 0.8% wide.

use std::{fmt, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer, V2Serializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::units::{MAX_DURATION, Percentile};

/// Stored as base64 of HdrHistogram's compressed V2 encoding, which other tools read. A binary format gets
/// that encoding uncompressed, which is several times quicker to read.
#[derive(Clone, PartialEq)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(2).expect("two significant digits are in range"))
    }
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        self.record_many(duration, 1);
    }

    pub fn record_many(&mut self, duration: Duration, count: u64) {
        self.0.record_n(micros(duration), count).expect("the histogram grows to hold any bounded duration");
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows to hold any bounded duration");
    }

    /// Takes out samples that were recorded here.
    pub fn remove(&mut self, part: &Self) {
        // It fails only for samples that are not here, and then there is nothing to take out.
        let _ = self.0.subtract(&part.0);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Nearest rank, at its bucket's upper edge, so that it is never understated.
    pub fn percentile(&self, percentile: Percentile) -> Option<Duration> {
        // Aiming between two ranks keeps the library's own rounding from picking a neighbour.
        let quantile = (percentile.rank(self.count()) as f64 - 0.5) / self.count() as f64;
        (!self.is_empty()).then(|| Duration::from_micros(self.0.value_at_quantile(quantile)))
    }

    pub fn min(&self) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_micros(self.0.min()))
    }

    pub fn mean(&self) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_secs_f64(self.0.mean() / 1e6))
    }

    /// How many samples lie in buckets wholly above `limit`.
    pub fn count_above(&self, limit: Duration) -> u64 {
        self.count() - self.0.count_between(0, micros(limit))
    }

    /// The occupied buckets in ascending order, as upper edge and count.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0
            .iter_recorded()
            .map(|bucket| (Duration::from_micros(bucket.value_iterated_to()), bucket.count_at_value()))
    }
}

fn micros(duration: Duration) -> u64 {
    let bounded = duration.min(MAX_DURATION);
    bounded.as_secs() * 1_000_000 + u64::from(bounded.subsec_nanos().div_ceil(1000))
}

impl FromIterator<Duration> for Histogram {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        let mut histogram = Self::default();
        durations.into_iter().for_each(|duration| histogram.record(duration));
        histogram
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Histogram({} samples, p50 {:?})", self.count(), self.percentile(Percentile::P50))
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        if !serializer.is_human_readable() {
            V2Serializer::new().serialize(&self.0, &mut bytes).map_err(ser::Error::custom)?;
            return serializer.serialize_bytes(&bytes);
        }
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

/// The decoder allocates whatever a header asks for, which a damaged one can make gigabytes.
fn has_own_header(bytes: &[u8]) -> bool {
    const UNCOMPRESSED_V2: u32 = 0x1c84_9313;
    let Some((header, payload)) = bytes.split_first_chunk::<40>() else { return false };
    // The format, the payload's length, an offset and the significant digits.
    header.as_chunks().0[..4] == [UNCOMPRESSED_V2, payload.len() as u32, 0, 2].map(u32::to_be_bytes)
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match deserializer.is_human_readable() {
            true => BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?,
            false => Some(serde_bytes::deserialize::<Vec<u8>, _>(deserializer)?)
                .filter(|bytes| has_own_header(bytes))
                .ok_or_else(|| de::Error::custom("a histogram's header is damaged"))?,
        };
        let stored: hdrhistogram::Histogram<u64> =
            serialization::Deserializer::new().deserialize(&mut bytes.as_slice()).map_err(de::Error::custom)?;
        // A decoded histogram has a fixed range; ours must still grow when merged.
        let mut histogram = Self::default();
        histogram.0.add(stored).map_err(de::Error::custom)?;
        Ok(histogram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_rank_within_one_percent_and_never_low() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in [1, 2, 19, 20, 21, 100, 1000] {
            let mut samples: Vec<_> = (0..count).map(|_| Duration::from_micros(random.u64(1..60_000_000))).collect();
            let histogram: Histogram = samples.iter().copied().collect();
            samples.sort();
            for percentile in [Percentile::P50, Percentile::P95, Percentile::P99, Percentile::MAX] {
                let exact = samples[percentile.rank(count) as usize - 1];
                let found = histogram.percentile(percentile).unwrap();
                assert!(exact <= found && found <= exact.mul_f64(1.01), "{percentile} of {count}");
            }
        }
    }

    #[test]
    fn a_damaged_header_is_refused_before_it_is_believed() {
        let histogram: Histogram = [Duration::from_millis(1)].into_iter().collect();
        let mut record = crate::wire::encode(&histogram);
        assert_eq!(crate::wire::decode(&record), Ok(histogram));
        assert!(has_own_header(&record[1..]));
        record[5] = 0xff;
        assert!(!has_own_header(&record[1..]) && crate::wire::decode::<Histogram>(&record).is_err());
    }

    #[test]
    fn no_samples_is_not_zero() {
        assert_eq!(Histogram::default().percentile(Percentile::P50), None);
        assert_eq!(Histogram::default().count_above(Duration::from_secs(1)), 0);
    }

    #[test]
    fn a_saved_histogram_still_merges_longer_durations() {
        let short: Histogram = [Duration::from_millis(1)].into_iter().collect();
        let mut loaded: Histogram = serde_json::from_str(&serde_json::to_string(&short).unwrap()).unwrap();
        loaded.merge(&[Duration::from_secs(100)].into_iter().collect());
        assert_eq!((loaded.count(), loaded.count_above(Duration::from_secs(1))), (2, 1));
    }
}
