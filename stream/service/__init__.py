"""The HTTP service. An event passes through these modules in order:

    api             receives it in a request; a stream's source is the other entry point
    decoding        validates it, and converts it to a row of a table
    durable_stream  queues it
    group_commit    applies the queued requests to `state`, and writes them to `storage` in one transaction
    api             responds and publishes its record, after the commit

`service` holds the streams of one data directory, and `server` runs it.
"""
