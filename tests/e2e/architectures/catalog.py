"""The architectures that are checked, as "library:name", each with the options it is built with."""

TINY_SWIN = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4]}
TINY_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16, 24, 32]}
TINY_RESNET |= {"depths": [1, 1, 1, 1], "out_features": ["stage4"]}
TINY_WAVEFORM = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16}
TINY_WAVEFORM |= {"num_conv_pos_embedding_groups": 4}

CATALOG = {
    "torchvision:deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
    "torchvision:efficientnet_b0": {},
    "torchvision:googlenet": {"aux_logits": False, "init_weights": False},
    "torchvision:lraspp_mobilenet_v3_large": {"weights_backbone": None},
    "torchvision:mnasnet0_5": {},
    "torchvision:r2plus1d_18": {"shape": [3, 4, 24, 24]},
    "torchvision:regnet_y_400mf": {},
    "torchvision:shufflenet_v2_x0_5": {},
    "torchvision:squeezenet1_1": {},
    "timm:convnext_atto": {"depths": [1, 1, 2, 1]},
    "timm:densenet121": {"block_config": [2, 3, 2, 2], "growth_rate": 8},
    "timm:mixer_s16_224": {"img_size": 64},
    "timm:mobilevit_xxs": {},
    "timm:swin_tiny_patch4_window7_224": {"img_size": 64, "window_size": 4} | TINY_SWIN,
    "timm:test_nfnet": {},
    "timm:test_vit3": {"img_size": 64, "depth": 2},
    "transformers:albert": {},
    "transformers:bart": {},
    "transformers:clip": {},
    "transformers:deberta-v2": {"relative_attention": True, "position_buckets": 8}
    | {"pos_att_type": ["p2c", "c2p"], "conv_kernel_size": 3},
    "transformers:detr": {"backbone_config": TINY_RESNET, "num_queries": 10},
    "transformers:gemma": {},
    "transformers:gemma3_text": {"sliding_window": 4},
    "transformers:gpt_neox": {},
    "transformers:mixtral": {},
    "transformers:modernbert": {"local_attention": 4},
    "transformers:qwen2": {},
    "transformers:qwen3": {},
    "transformers:roberta": {},
    "transformers:segformer": {"depths": [1, 1, 1, 1]},
    "transformers:t5": {},
    "transformers:wav2vec2": TINY_WAVEFORM,
    "transformers:whisper": {"max_source_positions": 20},
    "own:lstm_tagger": {},
    "own:gru_tagger": {},
    "own:recommender": {},
    "own:transformer": {},
    "own:unet": {},
}

# What every test run checks.
QUICK = ["timm:swin_tiny_patch4_window7_224", "transformers:t5", "own:recommender"]
