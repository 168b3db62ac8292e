from .reader import read_pictures as read_pictures
