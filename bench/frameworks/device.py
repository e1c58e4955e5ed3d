"""Where a benchmark's model trains."""

import torch
from job import Job


class OnDevice:
    def __init__(self, job: Job) -> None:
        self.on_gpu = not job.tiny
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        if job.tiny:
            torch.set_num_threads(1)

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()

    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.on_gpu else "CPU, tiny model"
