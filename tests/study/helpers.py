import re


def keep_choice_arm(study_path, top_level="", analyses=(), arm_settings=""):
    """Reduce the simulated study to its multiple-choice arm."""
    header, _, arm = study_path.read_text().split("[[arms]]")
    header = re.sub("analyses = .*", f"analyses = {list(analyses)}", header)
    study_path.write_text(f"{top_level}\n{header}[[arms]]{arm}{arm_settings}\n")
    return study_path
