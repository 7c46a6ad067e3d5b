"""Made-up captions whose mean stands in for the text mean when there is no training data.

The mean of the test queries would do better by looking at the test set, so it is never used.
"""

GENERIC_CAPTIONS = (
    "a man is talking to the camera",
    "a woman is explaining something",
    "two people are having a conversation",
    "a group of people are standing together",
    "a child is playing outside",
    "someone is preparing food",
    "a person is using a tool",
    "a car is driving along a road",
    "an animal is moving around",
    "a band is playing music",
    "a person is singing a song",
    "people are dancing",
    "players are competing in a game",
    "a crowd is cheering",
    "a cartoon character is speaking",
    "a scene from a film",
    "someone is playing a video game",
    "a reporter is reading the news",
    "text is shown on a screen",
    "a view of a city street",
    "trees and water in the countryside",
    "a person is walking through a room",
    "a machine is running",
    "somebody is showing a product",
    "a teacher is giving a lesson",
    "a girl is smiling and laughing",
    "a boy is running and jumping",
    "hands are making something on a table",
    "an object is shown up close",
    "a series of pictures with music",
    "people are sitting and listening",
    "something is happening outdoors",
)
