from shapeline.components.lib.pretrained.backbones import encoder_of as encoder_of  # ALIAS
