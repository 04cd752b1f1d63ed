"""Why a job failed, and the errors whose fixes are known."""
