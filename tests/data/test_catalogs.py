import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.data import sources
from hglib.tasks.prompts import prepare


def test_public_catalogues_and_their_prompts(data):
    attack = hg.read_catalog(data / "catalogs/enterprise-attack-18.1-techniques.json.gz")
    assert (len(attack), attack["active"].sum(), attack["version"][0]) == (835, 691, "18.1")
    official = hg.read_catalog(data / "catalogs/official-ics-attack-18.1.json.gz")
    assert (len(official), official["version"][0]) == (95, "18.1")
    assert hg.read_catalog(data / "catalogs/cwec_v4.14.xml.zip").equals(
        hg.read_catalog(sources.locate("cwe-4.14"))
    )

    names = ["attack-enterprise", "attack-mobile", "attack-ics", "cwe"]
    prompts = prepare(ArmConfig(model="m", task="recall", questions=names), data)
    assert len(prompts.items) == 691 + 938
    assert {"CWE-1000", "CWE-16", "T0800", "T1398", "T1002"} <= prompts.shared["known"]
    for item in prompts.items.itertuples():
        assert item.key.split(".")[0] not in {
            i.id.split(".")[0] for i in hg.find_identifiers(item.prompt)
        }
        assert "(Citation" not in item.prompt and "attack.mitre.org" not in item.prompt
