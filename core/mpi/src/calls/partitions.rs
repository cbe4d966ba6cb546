//! The partitions of a partitioned message that has been set up.

use crate::argument::{Arg, In, Int, Out};
use crate::constants::ErrorClass::MPI_ERR_ARG;
use crate::error::Result;
use crate::handle::{Handle, RequestHandle};
use crate::library::Library;

impl Library {
    pub fn pready(&self, partition: Int, request: Arg<RequestHandle>) -> Result<()> {
        self.pready_range(partition, partition, request)
    }

    pub fn pready_range(&self, partition_low: Int, partition_high: Int, request: Arg<RequestHandle>) -> Result<()> {
        let high = partition_high.natural(MPI_ERR_ARG)?;
        let partitions = partition_low.below(high + 1, MPI_ERR_ARG)?..high + 1;
        self.requests.partitioned(request, |send| send.mark_ready(partitions)).map(drop)
    }

    pub fn pready_list(&self, length: Int, partitions: In<isize>, request: Arg<RequestHandle>) -> Result<()> {
        (0..length.natural(MPI_ERR_ARG)?).try_for_each(|index| self.pready(partitions.get_at(index)?, request))
    }

    pub fn parrived(&self, request: Arg<RequestHandle>, partition: Int, flag: Out<bool>) -> Result<()> {
        if request.value() == Handle::Null {
            return flag.set(true);
        }
        let partition = partition.natural(MPI_ERR_ARG)?;
        self.job()?.progress();
        flag.set(self.requests.partitioned(request, |receive| receive.has_arrived(partition))?.unwrap_or(true))
    }
}
