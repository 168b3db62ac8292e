import groundsight as gs
from groundsight.outputs.geopackage import read_geopackage
from groundsight.outputs.symbology import DisplayStatus


def test_classify_writes_votes_to_map_files(town, tiny_encoder, open_review_client, tmp_path):
    root, encoding = tmp_path / "map", gs.EncoderOptions(str(tiny_encoder))
    gs.run_map(root, town.osm_path, town.photo_directory, encoding=encoding)
    before = read_geopackage(root / "map.gpkg").set_index("object_id")
    page = (root / "map.html").read_text(encoding="utf-8")
    assert 'id="crop-' not in page
    assert len(list((root / "map-own-pictures").glob("*.webp"))) == before["n_views"].sum()
    assert f'"status":{DisplayStatus.CONFIRMED}' not in page

    object_id = before.query("osm_label == 'residential' and n_views > 0").index[0]
    with open_review_client(root, votes=1) as client:
        client.cast_vote("Ada", object_id, "no", "office")
        gs.run_classify(root, encoding=encoding)
    after = read_geopackage(root / "map.gpkg").set_index("object_id")
    assert after["confirmed_use"].dropna().to_dict() == {object_id: "office"}
    assert f'"status":{DisplayStatus.CONFIRMED}' in (root / "map.html").read_text(encoding="utf-8")
    assert gs.export_suggestions(root, tmp_path / "tasks.geojson")["disagrees"] >= 1
