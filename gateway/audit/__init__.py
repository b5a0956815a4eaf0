"""The audit log.

A *record* says what became of one choice. Each gateway process is a *writer*, which hash-chains its records; a record's
*position* is its writer's number and its place in that chain. A record's *evidence* and *text* lie beside it, bound by
digests, so that they can go while the chain stays whole. Whatever happens to records later (a label, an erasure,
pruning) is an *event*, in one chain of its own. The *catalog* packs the columns that people filter on into *segments*.
"""
