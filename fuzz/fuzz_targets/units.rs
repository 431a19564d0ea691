//! What parses is in range, can be computed with, and is the same after it has been saved or shown.
#![no_main]

use loadline_core::{objective::Slo, units::*};

fn is_close(shown: f64, exact: f64) -> bool {
    (shown - exact).abs() <= exact * 0.006
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rate) = text.parse::<Rate>() {
        assert!(Rate::MIN <= rate && rate <= Rate::MAX);
        assert_eq!(serde_json::from_value::<Rate>(serde_json::to_value(rate).unwrap()).unwrap(), rate);
        assert!(is_close(rate.to_string().replace(',', "").parse::<Rate>().unwrap().get(), rate.get()));
    }
    if let Ok(ratio) = text.parse::<Ratio>() {
        assert!((0.0..=1.0).contains(&ratio.get()));
        let shown = ratio.to_string().parse::<Ratio>().unwrap();
        assert!(is_close(shown.get(), ratio.get()) || ratio.get() < 1e-9);
    }
    if let Ok(percentile) = text.parse::<Percentile>() {
        assert_eq!(percentile.to_string().parse(), Ok(percentile));
        assert!(percentile.samples_needed() >= 1);
        assert!([1, 1000, 1 << 40].into_iter().all(|count| (1..=count).contains(&percentile.rank(count))));
    }
    if let Ok(duration) = parse_duration(text) {
        assert!(duration <= MAX_DURATION);
        let shown = parse_duration(&show_duration(duration).replace(',', "")).unwrap();
        assert!(is_close(shown.as_secs_f64(), duration.as_secs_f64()));
    }
    if let Ok(bytes) = parse_bytes(text) {
        assert!((1..=1 << 50).contains(&bytes));
        assert!(is_close(parse_bytes(&show_bytes(bytes as f64).replace(',', "")).unwrap() as f64, bytes as f64));
    }
    if let Ok(slo) = text.parse::<Slo>() {
        assert_eq!(serde_json::from_str::<Slo>(&serde_json::to_string(&slo).unwrap()).unwrap(), slo);
    }
});
