//! The kinds of thing that have metrics, and where each of them appears in JSON.

use serde::{Deserialize, Serialize};

use super::{Entry, Kind, Metric, Spec};
use crate::{AnyTable, Table};

macro_rules! scopes {
    ($(
        $scope:ident($metric:ident) at [$($path:literal),+] named $prefix:literal keyed [$($key:ident),*];
    )*) => {
        /// What a record describes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Scope { $($scope,)* }

        impl Scope {
            pub const ALL: &[Self] = &[$(Self::$scope),*];

            /// The keys that lead from the top of a snapshot's JSON to this scope's records.
            pub fn json_path(self) -> &'static [&'static str] {
                match self { $(Self::$scope => &[$($path),+],)* }
            }

            /// The text that comes before a metric's key in its full name.
            pub fn prefix(self) -> &'static str {
                match self { $(Self::$scope => $prefix,)* }
            }

            /// The metrics that distinguish one of this scope's rows from the others.
            pub fn row_key(self) -> Vec<Entry> {
                match self { $(Self::$scope => vec![$(Entry::of(super::$metric::$key)),*],)* }
            }

            /// The specifications of all of this scope's metrics, in the order of a record.
            pub fn specs(self) -> &'static [Spec] {
                match self { $(Self::$scope => super::$metric::specs(),)* }
            }

            pub fn empty_table(self) -> Box<dyn AnyTable> {
                match self { $(Self::$scope => Box::<Table<super::$metric>>::default(),)* }
            }
        }
    };
}

scopes! {
    Device(DeviceMetric) at ["accelerators"] named "" keyed [Id, Index];
    Link(LinkMetric) at ["accelerators", "links"] named "links." keyed [Index];
    Partition(PartitionMetric) at ["accelerators", "partitions"] named "partitions." keyed [Id];
    Process(ProcessMetric) at ["processes"] named "processes." keyed [Pid, DeviceId];
    Job(JobMetric) at ["jobs"] named "jobs." keyed [Id];
    System(SystemMetric) at ["system"] named "system." keyed [];
    Host(HostMetric) at ["host"] named "host." keyed [];
    Filesystem(FilesystemMetric) at ["host", "filesystems"] named "host.filesystems." keyed [MountPoint];
    Disk(DiskMetric) at ["host", "block_devices"] named "host.block_devices." keyed [Name];
    Interface(InterfaceMetric) at ["host", "network"] named "host.network." keyed [Name];
    Port(PortMetric) at ["host", "infiniband"] named "host.infiniband." keyed [Device, Port];
    Collector(CollectorMetric) at ["collectors"] named "collectors." keyed [];
}

impl Scope {
    /// The JSON key under which this scope's records lie in their parent, such as `links`.
    pub fn json_name(self) -> &'static str {
        self.json_path().last().copied().unwrap_or_default()
    }

    /// Whether each device has its own list of these rows.
    pub fn is_per_device(self) -> bool {
        self == Self::Process || matches!(self.json_path(), ["accelerators", _])
    }

    /// This scope's published metrics.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let all = self.specs().iter().enumerate();
        all.filter(|(_, spec)| spec.kind != Kind::Internal).map(move |(position, spec)| Entry {
            scope: self,
            position,
            spec,
        })
    }
}
