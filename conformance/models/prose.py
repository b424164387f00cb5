"""Text for language models, written for this suite. Random tokens say nothing of a quantized model."""

PROMPT = (
    "The ferry left the harbour a little after six, while the town was still asleep. Marta stood at the rail with a "
    "cup of tea and watched the lights along the shore grow small. She had not been back to the island for eleven "
    "years, and the first thing that she meant to do when she arrived was"
)

# For perplexity. Nothing is calibrated on it.
HELD_OUT = """\
Bread needs only flour, water, salt and time. When the flour is wetted, its proteins begin to join into long strands, \
and kneading lines them up until the dough can hold a bubble without tearing. The yeast feeds on sugars and gives off \
gas, so the dough slowly swells. A cool kitchen makes this take longer, but many bakers prefer it, because the loaf \
tastes better for the wait. In the oven the bubbles grow one last time before the crust hardens around them.

The council met on Tuesday evening to discuss the old bridge, which has been closed to cars since the spring floods. \
An engineer told the meeting that two of its five piers had moved, and that repairs would cost nearly as much as a new \
crossing. Several shop owners said that they had lost a third of their customers. After three hours the members agreed \
to ask for a second opinion, and to run a free bus between the two banks until the end of the year.

"Did you lock the back door?" asked Daniel, when they had been driving for about an hour. His sister did not look up \
from the map. "I thought you did," she said. Neither of them spoke for a while. The road climbed through a pine forest \
and came out above a lake, where a few boats lay still on the water. At the next village he stopped the car, found a \
telephone, and called the neighbour who kept the spare key.

A river carries more than water. In the mountains, where it runs fast, it can roll stones as large as a man's head. As \
the land flattens the current slows, and it drops first the gravel, then the sand, and at last the finest mud. That is \
why the soil near the mouth of a great river is so rich, and why people have farmed such places for thousands of years \
in spite of the danger of floods.

Before you change a program that other people depend on, make sure that you can tell whether it still works. Write \
down what it does today, run it on a few real examples, and keep the results. Then make one small change at a time. If \
something breaks, you will know which change was to blame, and you can undo it in a minute instead of searching for \
the cause all afternoon.

The home side began badly and were two goals behind after twenty minutes. Their coach took off a defender at half time \
and sent on a boy of seventeen, who had never played before so large a crowd. He scored with his first touch, and from \
then on the visitors hardly left their own half. The match ended in a draw, but it was the home supporters who stayed \
behind to sing.

Dear Mrs. Okafor, thank you for your letter of the ninth of March. I am sorry to hear that the table arrived with a \
cracked leg. We will collect it on any day that suits you and send another at no charge. If you would rather have your \
money back, please let me know, and I will see that it is paid within a week.

Most of the stars that we can see without a telescope are close neighbours of the sun. Even so, their light has \
travelled for years, and sometimes for centuries, before it reaches us. Astronomers measure the distance to the \
nearest ones by noting how they seem to shift against the background as the earth moves from one side of its orbit to \
the other. The smaller the shift, the farther away the star must be.
"""
