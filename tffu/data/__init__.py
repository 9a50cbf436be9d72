"""Reading data, sharing it out among clients, and finding it again."""

from tffu.data.dataset import Dataset
from tffu.data.encoder import Column, Encoder
from tffu.data.extending import extend
from tffu.data.federation import Federation
from tffu.data.loading import join_parties, load
from tffu.data.reloading import load_for
from tffu.data.restoring import restore
from tffu.data.roster import Role, Roster
from tffu.data.simulated import simulated_census, write_simulated
from tffu.data.splitting import federate
from tffu.data.tables import read_table, write_csv
from tffu.options.reading import Reading, Splitting

__all__ = [
    "Column",
    "Dataset",
    "Encoder",
    "Federation",
    "Reading",
    "Role",
    "Roster",
    "Splitting",
    "extend",
    "federate",
    "join_parties",
    "load",
    "load_for",
    "read_table",
    "restore",
    "simulated_census",
    "write_csv",
    "write_simulated",
]
