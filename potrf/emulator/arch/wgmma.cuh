// The emulator takes the path of the cards that lack Hopper's instructions.
#pragma once
