//! Which code lies where in the process, at the moment that the replay has reached.

use super::{Place, Visit, module_numbers::ModuleNumbers};
use crate::{
    interpreter::Placed,
    platform::{
        inspect::{Image, Mapping, Process},
        jit::FramePointers,
        perf::{self, Code, Sample},
    },
};
use heapline_proto::v1::StackRoot;
use std::{collections::BTreeMap, ops::Range};

/// Each image may hold a descriptor, and nothing tells us when its library is unloaded.
const MAX_IMAGES: usize = 256;

enum Content {
    /// No stack has passed through it yet.
    Unread,
    Unreadable,
    /// With the module's number.
    Image(Box<Image>, u32),
}

struct Region {
    mapping: Mapping,
    /// A time at which the mapping was there.
    seen_ns: u64,
    content: Content,
}

/// The mappings that the replay has yet to reach, with their times. The process already has them.
#[derive(Default)]
struct Expected(Vec<(u64, Range<u64>)>);

impl Expected {
    fn replace(&self, mapping: &Mapping, after_ns: u64) -> bool {
        self.0.iter().any(|(time_ns, range)| {
            *time_ns > after_ns
                && range.start < mapping.range.end
                && mapping.range.start < range.end
        })
    }
}

pub(super) struct CodeMap {
    process: Process,
    /// By their ends.
    regions: BTreeMap<u64, Region>,
    expected: Expected,
    /// How many images have been read since they were last counted.
    images: usize,
    frames: Vec<Placed<Place>>,
    pub frame_pointers: FramePointers,
}

impl CodeMap {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            regions: BTreeMap::new(),
            expected: Expected::default(),
            images: 0,
            frames: Vec::new(),
            frame_pointers: FramePointers::new(),
        }
    }

    /// Takes in what the process has mapped now, as far as it may have been there at `time_ns`.
    pub fn survey(&mut self, time_ns: u64) {
        let mappings = self.process.code().unwrap_or_default();
        let now_ns = perf::now_ns();
        for mapping in mappings {
            let known = self.regions.get(&mapping.range.end);
            if known.is_none_or(|region| region.mapping != mapping)
                && !self.expected.replace(&mapping, time_ns)
            {
                self.add(mapping, now_ns);
            }
        }
    }

    pub fn expect(&mut self, time_ns: u64, range: Range<u64>) {
        self.expected.0.push((time_ns, range));
    }

    pub fn expect_nothing(&mut self) {
        self.expected.0.clear();
    }

    pub fn clear(&mut self) {
        self.regions.clear();
    }

    /// Puts a mapping in the place of whatever it covers.
    pub fn add(&mut self, mapping: Mapping, seen_ns: u64) {
        let Range { start, end } = mapping.range;
        while let Some((&key, _)) = (self.regions.range(start.saturating_add(1)..).next())
            .filter(|(_, region)| region.mapping.range.start < end)
            && let Some(old) = self.regions.remove(&key)
        {
            let whole = &old.mapping;
            for range in [whole.range.start..start, end..whole.range.end] {
                let offset = whole.offset.wrapping_add(range.start - whole.range.start);
                self.insert(
                    Mapping {
                        range,
                        offset,
                        ..whole.clone()
                    },
                    old.seen_ns,
                );
            }
        }
        self.insert(mapping, seen_ns);
    }

    fn insert(&mut self, mapping: Mapping, seen_ns: u64) {
        if !mapping.range.is_empty() && mapping.may_have_image() {
            let content = Content::Unread;
            self.regions.insert(
                mapping.range.end,
                Region {
                    mapping,
                    seen_ns,
                    content,
                },
            );
        }
    }

    /// The frames come innermost first. Their modules are handed over if they are new.
    pub fn unwind(
        &mut self,
        sample: &Sample<'_>,
        time_ns: u64,
        numbers: &mut ModuleNumbers,
        visit: Visit<'_>,
    ) -> (StackRoot, &[Placed<Place>]) {
        if self.images >= MAX_IMAGES {
            self.limit_images();
        }
        self.frames.clear();
        let root = sample.unwind(&mut Walk {
            map: self,
            time_ns,
            numbers,
            visit,
        });
        (root, &self.frames)
    }

    fn limit_images(&mut self) {
        let has_image = |region: &&mut Region| matches!(region.content, Content::Image(..));
        self.images = self.regions.values_mut().filter(has_image).count();
        if self.images >= MAX_IMAGES {
            for region in self.regions.values_mut().filter(has_image) {
                region.content = Content::Unread;
            }
            self.images = 0;
        }
    }
}

/// The map while one sample is unwound.
struct Walk<'a> {
    map: &'a mut CodeMap,
    time_ns: u64,
    numbers: &'a mut ModuleNumbers,
    visit: Visit<'a>,
}

impl Code for Walk<'_> {
    fn keeps_frame_pointers(&self) -> bool {
        self.map.frame_pointers.are_kept_by(self.map.process)
    }

    fn image(&mut self) -> Option<&mut Image> {
        let Placed { frame, at } = self.map.frames.pop()?;
        self.enter(frame.return_address, at)
    }

    fn enter(&mut self, return_address: u64, at: u64) -> Option<&mut Image> {
        let CodeMap {
            process,
            regions,
            expected,
            images,
            frames,
            ..
        } = &mut *self.map;
        let frame = Place {
            module: 0,
            return_address,
        };
        let place = &mut frames.push_mut(Placed { frame, at }).frame;
        let (
            _,
            Region {
                mapping,
                seen_ns,
                content,
            },
        ) = (regions.range_mut(return_address..).next())
            .filter(|(_, region)| region.mapping.range.start < return_address)?;
        if let Content::Unread = content {
            let is_replaced = expected.replace(mapping, self.time_ns);
            let image = Image::from_file(*process, mapping, *seen_ns)
                .or_else(|| (!is_replaced).then(|| Image::from_memory(*process, mapping))?);
            *content = image.map_or(Content::Unreadable, |image| {
                *images += 1;
                let number = self.numbers.of(&image.module, self.visit);
                Content::Image(Box::new(image), number)
            });
        }
        let Content::Image(image, number) = content else {
            return None;
        };
        place.module = *number;
        Some(image)
    }
}
