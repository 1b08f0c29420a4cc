"""How work comes in, below the routes: it is admitted, planned and staged here, and then the driver
commits it. Native routes, Hail's and schedules all come this way."""
