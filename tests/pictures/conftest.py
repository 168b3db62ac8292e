import pytest
from PIL import ExifTags, Image

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XMP_NAMESPACES = (
    'xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    'xmlns:exif="http://ns.adobe.com/exif/1.0/"'
)
IFD0_TAGS = {"Make", "Model", "Artist", "Copyright", "Orientation"}


def to_sexagesimal(angle):
    minutes, seconds = divmod(abs(angle) * 3600, 60)
    return (*divmod(minutes, 60), round(seconds, 5))


@pytest.fixture
def write_photo(tmp_path):
    """Return a function that writes a picture. Extra keywords are EXIF tags, by Pillow's names."""

    def write_file(name="a.jpg", position=(2.35, 48.85), size=(64, 48), xmp=None, **tags):
        if position:
            tags = {
                "GPSLongitude": to_sexagesimal(position[0]),
                "GPSLongitudeRef": "EW"[position[0] < 0],
                "GPSLatitude": to_sexagesimal(position[1]),
                "GPSLatitudeRef": "NS"[position[1] < 0],
            } | tags
        exif = Image.Exif()
        for tag, value in tags.items():
            if tag.startswith("GPS"):
                exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS[tag]] = value
            else:
                directory = exif if tag in IFD0_TAGS else exif.get_ifd(ExifTags.IFD.Exif)
                directory[ExifTags.Base[tag]] = value
        options = {"exif": exif.tobytes()}
        if xmp:
            fields = " ".join(f'{key}="{value}"' for key, value in xmp.items())
            options["xmp"] = (
                f'<rdf:RDF xmlns:rdf="{RDF}"><rdf:Description {XMP_NAMESPACES} {fields}/></rdf:RDF>'
            ).encode()
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "grey").save(path, **options)
        return path

    return write_file
