//! prost keeps enum fields as numbers; in JSON they are names.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use std::marker::PhantomData;

pub(crate) struct Name<E>(PhantomData<E>);

impl<E: Serialize + DeserializeOwned + TryFrom<i32> + Into<i32>> Name<E> {
    pub(crate) fn serialize<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
        E::try_from(*number).ok().serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
        E::deserialize(deserializer).map(E::into)
    }
}

pub(crate) struct Names<E>(PhantomData<E>);

impl<E: Serialize + DeserializeOwned + TryFrom<i32> + Into<i32>> Names<E> {
    pub(crate) fn serialize<S: Serializer>(
        numbers: &[i32],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            numbers
                .iter()
                .filter_map(|&number| E::try_from(number).ok()),
        )
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<i32>, D::Error> {
        Ok(Vec::<E>::deserialize(deserializer)?
            .into_iter()
            .map(E::into)
            .collect())
    }
}
