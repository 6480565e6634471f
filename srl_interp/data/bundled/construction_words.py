"""The words of the `constructions` set, beside those that it shares with minimal-pairs."""

NAMES = """
    Maria John Aisha Peter Elena David Sofia Omar Anna Thomas Priya Lucas Nora Samuel Mei Daniel Clara Ivan Laura Henry
    Fatima George Alice Victor Emma Hassan Julia Martin Grace Oliver
""".split()

GROUPS = """
    team crowd family company committee army council jury crew band class court agency club union board school bank
    government orchestra
""".split()

ANIMALS = "dog cat horse fox bear wolf lion goat monkey rabbit tiger donkey eagle elephant mouse".split()

# Things that move, and what any of them can do to any other.
MOVERS = """
    truck car bus train boat tractor van ship bicycle cart wagon taxi ball rock crate trolley barge rocket sledge tram
""".split()
COLLISIONS = """
    bump block pull crush scratch tow ram/rammed/rammed trail dent smash damage pass
    strike/struck/struck overtake/overtook/overtaken drag/dragged/dragged
""".split()

PLACES = """
    city village coast north island valley capital harbour mountains suburbs office theatre hospital factory college
""".split()

GIVING = """
    give/gave/given send/sent/sent show/showed/shown offer hand sell/sold/sold lend/lent/lent bring/brought/brought
    promise award assign mail grant throw/threw/thrown feed/fed/fed
""".split()
GIFTS = """
    book letter ticket key map gift photo medal parcel coin lamp report basket camera ring jacket painting box note
    prize
""".split()

# Verbs whose object can also be their subject, each with things that it is said of.
CHANGES = {
    "melt": "ice butter wax chocolate",
    "break/broke/broken": "window vase glass branch",
    "open": "door gate shop lid",
    "sink/sank/sunk": "raft yacht canoe",
    "burn": "toast paper wood",
    "freeze/froze/frozen": "water milk juice",
    "close": "hatch curtain museum",
    "roll": "barrel log stone",
    "bend/bent/bent": "pipe wire spoon",
    "shatter": "mirror bottle plate",
    "boil": "soup kettle sauce",
    "dry/dried/dried": "towel shirt paint",
    "crack": "egg wall tile",
    "spill": "coffee wine ink",
    "tear/tore/torn": "sail page cloth",
    "cool": "engine tea oven",
    "bounce": "balloon marble tyre",
    "dissolve": "sugar salt tablet",
    "spin/spun/spun": "wheel disc globe",
    "shrink/shrank/shrunk": "sweater scarf blanket",
}

# What a noun with a relative clause goes on to do, and what comes before one.
ENDINGS = [
    "left early",
    "was never seen again",
    "arrived late",
    "is still here",
    "had already gone",
    "appeared in the news",
    "soon disappeared",
    "came from abroad",
    "stayed behind",
    "returned the next day",
]
OPENINGS = ["This is", "Everyone remembered", "There was a story about", "We looked for", "Nobody knew"]
FRAMES = ["People said that", "It seems that", "According to the story,", "In the end,", "We heard that"]
