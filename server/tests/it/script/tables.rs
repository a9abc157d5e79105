//! The ids of a script's names, stacks and sites, and the records that define them.

use super::{Script, Site};
use heapline_proto::FIRST_STACK;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use std::collections::BTreeSet;

impl Script {
    pub(super) fn site_id(&mut self, site: Site) -> u32 {
        if let Some(index) = self.sites.iter().position(|known| *known == site) {
            return index as u32 + 1;
        }
        let mut stack = 0;
        for function in &site.path {
            let location = intern(&mut self.functions, function.clone()) + 1;
            stack = intern(&mut self.stacks, (location, stack)) + FIRST_STACK;
        }
        let [pool, tag, thread_name] =
            [&site.pool, &site.tag, &site.thread].map(|name| vec![self.name_id(name)]);
        self.sites.push(site);
        let distance = |(id, stack): (u32, &(u32, u32))| id - stack.1;
        // All but the site are sent from their first ids, as after a reconnect.
        self.send(Kind::Tables(Tables {
            first_name: 1,
            names: self.names.clone(),
            first_location: 1,
            locations: Some(Locations {
                module: Vec::new(),
                address: (1..=self.functions.len() as u64).collect(),
            }),
            first_stack: FIRST_STACK,
            stacks: Some(Stacks {
                location: self.stacks.iter().map(|stack| stack.0).collect(),
                parent_distance: (FIRST_STACK..).zip(&self.stacks).map(distance).collect(),
            }),
            first_site: self.sites.len() as u32,
            sites: Some(Sites {
                stack: vec![stack],
                pool,
                tag,
                thread_name,
                ..Sites::default()
            }),
            ..Tables::default()
        }));
        let symbol = |(location, function): (u32, &String)| Symbol {
            location,
            frames: vec![SourceFrame {
                function: function.clone(),
                file: "script.rs".into(),
                line: location,
            }],
        };
        self.send(Kind::Symbols(Symbols {
            symbols: (1..).zip(&self.functions).map(symbol).collect(),
            warnings: vec![],
        }));
        self.sites.len() as u32
    }

    fn name_id(&mut self, name: &str) -> u32 {
        if name.is_empty() {
            0
        } else {
            intern(&mut self.names, name.to_owned()) + 1
        }
    }

    pub(super) fn pools(&mut self) -> Vec<(String, u32)> {
        let pools: BTreeSet<String> = self.sites.iter().map(|site| site.pool.clone()).collect();
        pools
            .into_iter()
            .map(|pool| (pool.clone(), self.name_id(&pool)))
            .collect()
    }
}

fn intern<T: PartialEq>(table: &mut Vec<T>, row: T) -> u32 {
    table
        .iter()
        .position(|known| *known == row)
        .unwrap_or_else(|| {
            table.push(row);
            table.len() - 1
        }) as u32
}
