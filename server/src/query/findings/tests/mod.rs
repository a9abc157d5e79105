//! The leak detector against seeded histories, through the real model and query.

mod histories;
mod trial;

use histories::{
    INNOCENTS, LEAKS, MIXED_LEAKS, Maker, SERVICE_INNOCENTS, SLOW_INNOCENTS, SLOW_LEAKS,
    UNSEEN_INNOCENTS, UNSEEN_LEAKS,
};
use trial::{Load, Said, most_missed, percent, trials};

type Kind = (&'static str, Maker);

const BUSY: Load = Load::Requests(1.0);

/// In percent of a kind's histories.
#[derive(Debug, Default)]
struct Verdicts {
    ever_a_leak: usize,
    ever_steady: usize,
    level_at_the_end: usize,
}

/// Asks every 5 s, and for each history at other moments, until 80 s after the first accusation could come.
fn innocent(kind: Kind, load: Load) -> Verdicts {
    let mut verdicts = Verdicts::default();
    for (index, mut trial) in trials(kind, load).enumerate() {
        let said = Vec::from_iter((index % 5 + 1..=200).step_by(5).map(|age| {
            trial.play_until(age as f64);
            trial.ask()
        }));
        verdicts.ever_a_leak += percent(usize::from(said.contains(&Said::Leak)));
        verdicts.ever_steady += percent(usize::from(said.iter().any(|&said| said >= Said::Steady)));
        verdicts.level_at_the_end += percent(usize::from(said.ends_with(&[Said::Level])));
    }
    println!("{verdicts:3?}: {}, {load:?}", kind.0);
    assert!(verdicts.ever_a_leak <= 5, "{}: {verdicts:?}", kind.0);
    verdicts
}

/// Nearly all must be called steady by the first age and a leak by the second, and at most 5% level on the way.
fn guilty(kind: Kind, load: Load, ages: [f64; 2]) {
    let (mut found, mut level) = ([0; 2], 0);
    for mut trial in trials(kind, load) {
        let mut was_level = false;
        for (tier, (wanted, from)) in [(Said::Steady, 15.0), (Said::Leak, 120.0)]
            .into_iter()
            .enumerate()
        {
            trial.play_until(from);
            let mut said = Said::Nothing;
            while said < wanted && trial.age() + 1.0 <= ages[tier] {
                trial.advance();
                said = trial.ask();
                was_level |= said == Said::Level;
            }
            found[tier] += percent(usize::from(said >= wanted));
        }
        level += percent(usize::from(was_level));
    }
    println!(
        "{found:3?} steady and a leak within {ages:?} s, {level} level: {}, {load:?}",
        kind.0
    );
    assert!(
        found.iter().all(|found| 100 - found <= most_missed()) && level <= 5,
        "{}",
        kind.0
    );
}

#[test]
fn leaks_are_steady_growth_within_30_seconds_and_leaks_within_3_minutes() {
    for kind in [&LEAKS[..], &MIXED_LEAKS, &UNSEEN_LEAKS].concat() {
        guilty(kind, BUSY, [30.0, 180.0]);
    }
}

#[test]
fn leaks_in_rare_steps_take_longer() {
    SLOW_LEAKS
        .into_iter()
        .for_each(|kind| guilty(kind, Load::Nothing, [90.0, 300.0]));
}

#[test]
fn a_leak_that_slows_down_with_the_program_is_still_a_leak() {
    for load in [Load::Requests(0.5), Load::Frames(0.5)] {
        guilty(LEAKS[0], load, [30.0, 180.0]);
    }
    let is_steady = trials(LEAKS[0], Load::Unseen(0.5)).map(|mut trial| {
        trial.play_until(30.0);
        trial.ask() >= Said::Steady
    });
    assert!(percent(is_steady.filter(|&is_steady| is_steady).count()) <= 5);
}

#[test]
fn a_leak_stays_one_long_after_the_load_has_stopped() {
    // Under load, 500 blocks are freed at each cut.
    for (kind, chores) in [(LEAKS[0], 0), (LEAKS[0], 80), (LEAKS[1], 0), (LEAKS[6], 80)] {
        for (busy_seconds, wanted) in [(40.0, Said::Steady), (240.0, Said::Leak)] {
            let said = trials(kind, BUSY).take(10).map(|mut trial| {
                trial.play_until(busy_seconds);
                (trial.is_idle, trial.chores.0) = (true, chores);
                trial.play_until(900.0);
                trial.ask()
            });
            let said = Vec::from_iter(said);
            let stayed = said.iter().filter(|&&said| said == wanted);
            assert!(stayed.count() >= 9, "{}: {said:?}", kind.0);
        }
    }
}

#[test]
fn what_slows_down_or_ends_soon_is_not_even_called_steady() {
    for kind in [&INNOCENTS[..], &[SERVICE_INNOCENTS[4], UNSEEN_INNOCENTS[2]]].concat() {
        // Seen at cuts half a second apart, this sawtooth is a slow one.
        let is_aliased = kind.0 == "sawtooth in step with the clock";
        assert!(
            innocent(kind, BUSY).ever_steady <= 2 || is_aliased,
            "{}",
            kind.0
        );
    }
}

#[test]
fn a_slow_cache_is_never_accused_and_is_called_level_once_full() {
    for load in [BUSY, Load::Nothing] {
        assert!(innocent(SLOW_INNOCENTS[0], load).level_at_the_end >= 95);
    }
    for kind in [SERVICE_INNOCENTS[3], UNSEEN_INNOCENTS[0]] {
        assert!(innocent(kind, BUSY).level_at_the_end >= 95, "{}", kind.0);
    }
}

#[test]
fn at_most_5_of_100_are_accused_of_what_looks_like_a_leak_for_a_while() {
    let service = [0, 1, 2, 5].map(|index| SERVICE_INNOCENTS[index]);
    let unseen = [1, 3].map(|index| UNSEEN_INNOCENTS[index]);
    for kind in [&SLOW_INNOCENTS[1..], &service, &unseen].concat() {
        innocent(kind, BUSY);
    }
}

/// A cache that is all that its program does gains the same for the same work, just as a leak does.
#[test]
fn measuring_against_work_accuses_at_most_5_of_100() {
    for kind in [INNOCENTS[5], SLOW_INNOCENTS[2]] {
        innocent(kind, Load::Requests(0.5));
        innocent(kind, Load::Loading { with_frames: false });
    }
    let with_frames = Load::Loading { with_frames: true };
    assert!(innocent(INNOCENTS[5], with_frames).ever_steady <= 2);
}

#[test]
fn a_slow_sawtooth_is_never_steady_after_its_first_fall() {
    for mut trial in trials(SLOW_INNOCENTS[1], Load::Nothing) {
        let (mut before, mut has_fallen) = (0, false);
        for second in 0..120 {
            trial.advance();
            assert!(!has_fallen || trial.ask() < Said::Steady, "at {second} s");
            has_fallen |= trial.live_bytes < std::mem::replace(&mut before, trial.live_bytes);
        }
        assert!(has_fallen);
    }
}
