//! Keeps the events of one thread of a trace properly nested, as its readers will compute it.
//!
//! Readers add `ts` and `dur` in floating point, so of two events that touch, one can seem to reach past the
//! other. Only then is an edge moved inwards, by a nanosecond.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TraceSlice {
    pub start_ns: u64,
    pub duration_ns: u64,
}

impl TraceSlice {
    fn end_ns(self) -> u64 {
        self.start_ns + self.duration_ns
    }

    fn read_start(self) -> f64 {
        self.start_ns as f64 / 1000.0
    }

    fn read_end(self) -> f64 {
        self.read_start() + self.duration_ns as f64 / 1000.0
    }
}

#[derive(Default)]
pub(super) struct Nesting {
    /// Outermost first: each span's true end, and the span as it was written.
    open: Vec<(u64, TraceSlice)>,
    /// No span may begin before this, in truth and as read.
    floor_ns: u64,
    read_floor: f64,
}

impl Nesting {
    /// Takes spans by their start, parents first. Returns the span to write, or `None` if it does not nest.
    pub fn place(&mut self, span: TraceSlice) -> Option<TraceSlice> {
        while let Some((end_ns, written)) = self.open.pop_if(|(end_ns, _)| *end_ns <= span.start_ns)
        {
            self.floor_ns = self.floor_ns.max(end_ns);
            self.read_floor = self.read_floor.max(written.read_end());
        }
        let parent = self.open.last().copied();
        if span.start_ns < self.floor_ns || parent.is_some_and(|(end_ns, _)| end_ns < span.end_ns())
        {
            return None;
        }
        let mut written = span;
        // Doubles are coarser than a nanosecond only after 100 days, so these loops take a step or two.
        while written.read_start() < self.read_floor {
            written = TraceSlice {
                start_ns: written.start_ns + 1,
                duration_ns: written.duration_ns.saturating_sub(1),
            };
        }
        while written.duration_ns > 0
            && parent.is_some_and(|(_, parent)| written.read_end() > parent.read_end())
        {
            written.duration_ns -= 1;
        }
        (self.floor_ns, self.read_floor) = (span.start_ns, written.read_start());
        self.open.push((span.end_ns(), written));
        Some(written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start_ns: u64, end_ns: u64) -> TraceSlice {
        TraceSlice {
            start_ns,
            duration_ns: end_ns - start_ns,
        }
    }

    #[test]
    fn a_span_that_reaches_out_of_another_is_refused() {
        let mut nesting = Nesting::default();
        let spans = [
            span(0, 10_000),
            span(2_000, 12_000),
            span(3_000, 4_000),
            span(1_000, 2_000),
        ];
        assert_eq!(
            spans.map(|span| nesting.place(span).is_some()),
            [true, false, true, false]
        );
    }

    #[test]
    fn spans_that_touch_never_overlap_in_floating_point() {
        let as_read = |nanoseconds: u64| {
            format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)
                .parse::<f64>()
                .unwrap()
        };
        let (mut nesting, mut previous_end, mut moved) = (Nesting::default(), 0.0, 0);
        for frame in 0..1000 {
            let (start_ns, end_ns) = (frame * 16_666_667, (frame + 1) * 16_666_667);
            let asked = [span(start_ns, end_ns), span(start_ns + 1_234_567, end_ns)];
            let [outer, inner] = asked.map(|span| nesting.place(span).unwrap());
            let end = |span: TraceSlice| as_read(span.start_ns) + as_read(span.duration_ns);
            assert!(previous_end <= as_read(outer.start_ns) && end(inner) <= end(outer));
            assert!(
                asked[0].duration_ns - outer.duration_ns <= 1
                    && asked[1].duration_ns - inner.duration_ns <= 1
            );
            previous_end = end(outer);
            moved += usize::from([outer, inner] != asked);
        }
        assert!((1..500).contains(&moved), "{moved}");
    }
}
