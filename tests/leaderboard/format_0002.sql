BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE entries (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	protocol TEXT NOT NULL, 
	method TEXT NOT NULL, 
	conditions JSON NOT NULL, 
	options JSON NOT NULL, 
	changed JSON NOT NULL, 
	source_hash TEXT NOT NULL, 
	engine_version INTEGER NOT NULL, 
	deterministic BOOLEAN NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key"), 
	FOREIGN KEY(protocol) REFERENCES protocols ("key")
);
INSERT INTO "entries" VALUES(1,'f1c68922030bf3ad2484abab54a04a82','demo-fusion-v1-e5a854e21b71','gramformer','{"backbone": "", "revision": "", "encoders": {}, "precision": "auto", "tuning": "heads", "modalities": ["audio", "text", "vision"], "preprocessing": {"layout": "arrays", "aligned": true, "standardise": false, "noise": "off"}, "rerank": 0}','{"clip_norm": 1.0, "tuning": "heads", "lr": 0.001, "encoder_lr": 0.001, "weight_decay": 0.01, "warmup": 0.0, "lora_rank": 8, "width": 40, "heads": 5, "layers": 4, "dropout": 0.1, "input_dropout": 0.2, "causal": false, "query": null, "attention": "volumetric", "score": "volume", "beta": 1.5, "gate": true, "context_steps": 50, "shuffle": null}','{}','c966f0985098d1c5c4d0d28ff1db7b51',1,0);
INSERT INTO "entries" VALUES(2,'14ac59cb18d2f3898aa9c5d14767a31e','demo-fusion-v1-e5a854e21b71','gramformer:beta0','{"backbone": "", "revision": "", "encoders": {}, "precision": "auto", "tuning": "heads", "modalities": ["audio", "text", "vision"], "preprocessing": {"layout": "arrays", "aligned": true, "standardise": false, "noise": "off"}, "rerank": 0}','{"clip_norm": 1.0, "tuning": "heads", "lr": 0.001, "encoder_lr": 0.001, "weight_decay": 0.01, "warmup": 0.0, "lora_rank": 8, "width": 40, "heads": 5, "layers": 4, "dropout": 0.1, "input_dropout": 0.2, "causal": false, "query": null, "attention": "volumetric", "score": "volume", "beta": 0.0, "gate": true, "context_steps": 50, "shuffle": null}','{}','c966f0985098d1c5c4d0d28ff1db7b51',1,0);
INSERT INTO "entries" VALUES(3,'a3350d57c7957af10def6d48120e326a','demo-grounding-v1-9585eb130595','whole-image','{"backbone": "", "revision": "", "encoders": {}, "precision": "auto", "tuning": "zero-shot", "modalities": ["image"], "preprocessing": {}, "rerank": 0}','{}','{}','d6e5fa3352f45f070d48afdda0592b67',1,1);
CREATE TABLE protocols (
	"key" TEXT NOT NULL, 
	task TEXT NOT NULL, 
	family TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	identity JSON NOT NULL, 
	main_metric TEXT NOT NULL, 
	n INTEGER NOT NULL, 
	counts JSON NOT NULL, 
	synthetic BOOLEAN NOT NULL, 
	partial BOOLEAN NOT NULL, 
	deviations JSON NOT NULL, 
	held_out JSON NOT NULL, 
	examples JSON NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "protocols" VALUES('demo-fusion-v1-e5a854e21b71','demo-fusion','fusion',1,'{"test": "72d45ffc59d8b6a36a15286882b44c01", "train": "7dd219d083e21d45ffe4fc22e37cd807", "val": "eac9ec49a06cbe1c985a7797c8ef1f6e", "target": "classification", "aligned": true, "budget": {"epochs": 3, "batch_size": 32, "select": "last"}}','accuracy',24,'{"test samples": 24, "training samples": 32, "validation samples": 4}',1,0,'[]','[]','{"samples": {"ids": ["test/0", "test/16", "test/19", "test/4", "test/21", "test/22", "test/3", "test/5", "test/18", "test/10", "test/23", "test/7", "test/12", "test/17", "test/9", "test/20", "test/8", "test/11", "test/15", "test/2", "test/1", "test/13", "test/6", "test/14"], "clusters": [0, 8, 11, 18, 14, 15, 17, 19, 10, 2, 16, 21, 4, 9, 23, 13, 22, 3, 7, 12, 1, 5, 20, 6]}}');
INSERT INTO "protocols" VALUES('demo-grounding-v1-9585eb130595','demo-grounding','grounding',1,'{"test": "a0752c52b4048aad60ebf30e3f7e6acc", "train": "84bfce6d19b33c8199724b2620f3e8f1", "val": "54a1810d16cd486d90a059dfec3a3754", "held-out": "72643341da1978361d366ea61756d4eb", "setting": {"candidates": "free"}, "budget": {"epochs": 14, "batch_size": 8, "select": "best", "expressions": 8}}','val_acc50',32,'{"val sentences": 16, "test sentences": 16, "test pictures": 4, "training sentences": 16, "training pictures": 2, "held-out pictures": 2}',1,0,'[]','["train00000.png", "train00001.png"]','{"val": {"ids": ["val00000.png#0", "val00000.png#1", "val00000.png#2", "val00000.png#3", "val00000.png#4", "val00000.png#5", "val00000.png#6", "val00000.png#7", "val00001.png#0", "val00001.png#1", "val00001.png#2", "val00001.png#3", "val00001.png#4", "val00001.png#5", "val00001.png#6", "val00001.png#7"], "clusters": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]}, "test": {"ids": ["test00001.png#0", "test00001.png#1", "test00001.png#2", "test00001.png#3", "test00001.png#4", "test00001.png#5", "test00001.png#6", "test00001.png#7", "test00000.png#0", "test00000.png#1", "test00000.png#2", "test00000.png#3", "test00000.png#4", "test00000.png#5", "test00000.png#6", "test00000.png#7"], "clusters": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]}}');
CREATE TABLE runs (
	id INTEGER NOT NULL, 
	entry TEXT NOT NULL, 
	seed INTEGER NOT NULL, 
	diagnostics JSON NOT NULL, 
	details JSON NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (entry, seed), 
	FOREIGN KEY(entry) REFERENCES entries ("key")
);
INSERT INTO "runs" VALUES(1,'f1c68922030bf3ad2484abab54a04a82',0,'{"attention_entropy": 0.8881852030754089, "volume_share": 0.5631911158561707, "volume_base_correlation": 0.8867771029472351}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 25.0, 25.0, 0.0], "loss": [1.5034188032150269, 1.4294683933258057, 1.4167495965957642], "epoch_seconds": [0.04275964699991164, 0.0342972869998448, 0.033883372999980566], "activation_bytes": 5460868, "seconds": 1.4795876609998686, "peak_memory_bytes": {"host": 416739328}, "weights": "ea6afcf7c9cb772ec963576ad9d79abf-seed0.safetensors"}, "parameters": 109204, "test_seconds": 0.024973034000140615, "peak_memory_bytes": {"host": 416739328}, "finished": "2027-01-04T12:24:03+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.008621566999863717, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code", "control": "gramformer:beta0"}');
INSERT INTO "runs" VALUES(2,'f1c68922030bf3ad2484abab54a04a82',1,'{"attention_entropy": 0.8713003993034363, "volume_share": 0.5856379866600037, "volume_base_correlation": 0.9063908457756042}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 0.0, 0.0, 50.0], "loss": [1.5125430822372437, 1.4200948476791382, 1.3897908926010132], "epoch_seconds": [0.03515384100001029, 0.031330644000036045, 0.03198929700010922], "activation_bytes": 5460868, "seconds": 0.24508695999998054, "peak_memory_bytes": {"host": 418324480}, "weights": "ea6afcf7c9cb772ec963576ad9d79abf-seed1.safetensors"}, "parameters": 109204, "test_seconds": 0.02306871000018873, "peak_memory_bytes": {"host": 418324480}, "finished": "2027-01-04T12:24:03+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.008217001000048185, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code", "control": "gramformer:beta0"}');
INSERT INTO "runs" VALUES(3,'f1c68922030bf3ad2484abab54a04a82',2,'{"attention_entropy": 0.8700671195983887, "volume_share": 0.5664307475090027, "volume_base_correlation": 0.9092025756835938}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 25.0, 0.0, 0.0], "loss": [1.4305192232131958, 1.3584325313568115, 1.343912124633789], "epoch_seconds": [0.03455787500001861, 0.03181999999992513, 0.033083885999985796], "activation_bytes": 5460868, "seconds": 0.2546220980000271, "peak_memory_bytes": {"host": 418914304}, "weights": "ea6afcf7c9cb772ec963576ad9d79abf-seed2.safetensors"}, "parameters": 109204, "test_seconds": 0.023599512999908256, "peak_memory_bytes": {"host": 418914304}, "finished": "2027-01-04T12:24:03+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.008547860000135188, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code", "control": "gramformer:beta0"}');
INSERT INTO "runs" VALUES(4,'14ac59cb18d2f3898aa9c5d14767a31e',0,'{"attention_entropy": 0.9506738781929016, "volume_share": 0.0, "volume_base_correlation": 0.8807608485221863}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 25.0, 25.0, 0.0], "loss": [1.5045005083084106, 1.4333158731460571, 1.4001295566558838], "epoch_seconds": [0.025119849000020622, 0.022591035000004922, 0.022875107000118078], "activation_bytes": 4090756, "seconds": 0.22594657400009055, "peak_memory_bytes": {"host": 419385344}, "weights": "bd48509c10661477c3ef1ef26f831ecb-seed0.safetensors"}, "parameters": 109204, "test_seconds": 0.01946054599989111, "peak_memory_bytes": {"host": 419385344}, "finished": "2027-01-04T12:24:03+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.006357088999948246, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code"}');
INSERT INTO "runs" VALUES(5,'14ac59cb18d2f3898aa9c5d14767a31e',1,'{"attention_entropy": 0.9449027180671692, "volume_share": 0.0, "volume_base_correlation": 0.9037334322929382}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 0.0, 0.0, 50.0], "loss": [1.5039808750152588, 1.3742791414260864, 1.3886886835098267], "epoch_seconds": [0.024839423999992505, 0.02249015600000348, 0.02268151500015847], "activation_bytes": 4090756, "seconds": 0.2107472239999879, "peak_memory_bytes": {"host": 419397632}, "weights": "bd48509c10661477c3ef1ef26f831ecb-seed1.safetensors"}, "parameters": 109204, "test_seconds": 0.019528692999983832, "peak_memory_bytes": {"host": 419397632}, "finished": "2027-01-04T12:24:04+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.00645982100013498, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code"}');
INSERT INTO "runs" VALUES(6,'14ac59cb18d2f3898aa9c5d14767a31e',2,'{"attention_entropy": 0.9439043998718262, "volume_share": 0.0, "volume_base_correlation": 0.9136848449707031}','{"training": {"steps": 3, "selected_epoch": 3, "validation": [25.0, 25.0, 0.0, 0.0], "loss": [1.4226176738739014, 1.3541656732559204, 1.3513622283935547], "epoch_seconds": [0.02486131499995281, 0.022381623999990552, 0.022622454999918773], "activation_bytes": 4090756, "seconds": 0.22218100500003857, "peak_memory_bytes": {"host": 419401728}, "weights": "bd48509c10661477c3ef1ef26f831ecb-seed2.safetensors"}, "parameters": 109204, "test_seconds": 0.01977103699982763, "peak_memory_bytes": {"host": 419401728}, "finished": "2027-01-04T12:24:04+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.0064264089999142016, "sha256": "1958e9872ee564cc2542040c9d75fa7fe45724e8f73718db13117c53ee87e765", "caveat": "re-implementation; architecture settings not published with the code"}');
INSERT INTO "runs" VALUES(7,'a3350d57c7957af10def6d48120e326a',0,'{"missing_boxes": 0.0, "non_finite_boxes": 0.0, "inverted_boxes": 0.0, "truncated_expressions": 0}','{"training": null, "parameters": 0, "test_seconds": 0.0031424520000200573, "peak_memory_bytes": {"host": 310321152}, "finished": "2027-01-04T12:24:07+00:00", "notes": [], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 1, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "predictions": {"val": "eJxjYMAGEhwgdIQDVulR+WEjDwC6DhOB", "test": "eJxjYMAGEhwgdIQDVulR+WEjDwC6DhOB"}}');
CREATE TABLE "scores" (
	id INTEGER NOT NULL, 
	run INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	examples TEXT NOT NULL, 
	reducer TEXT NOT NULL, 
	value FLOAT, 
	per_example BLOB NOT NULL, 
	width INTEGER DEFAULT '1' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (run, metric), 
	FOREIGN KEY(run) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "scores" VALUES(1,1,'accuracy','samples','rate',25.0,X'789C63604006910E0C240174F5B8F4936A2EF1E6030050630397',1);
INSERT INTO "scores" VALUES(2,1,'f1_weighted','samples','f1',15.4320987654321,X'789C636000010E0730C5F0C11E3B0D936770C0CE87A9C3906740E5A39B874EA3AB47A731DC43403D2EF7126B1E213EB1FEC225CFC000001B171380',2);
INSERT INTO "scores" VALUES(3,2,'accuracy','samples','rate',1.66666666666666678513e+01,X'789C636000814807069200A9EA2905E8F621F800D6E80265',1);
INSERT INTO "scores" VALUES(4,2,'f1_weighted','samples','f1',1.17460317460317451574e+01,X'789C636000810FF60C283487030356710607EC7C987A0C7906ECE6E0B2075D3D4C1EA77B08A827E45E42E611E2A3DB876E2E2E79B8FB180045C21E54',2);
INSERT INTO "scores" VALUES(5,3,'accuracy','samples','rate',25.0,X'789C6360A004443AE0E7131227D67CDCF60000F0B40397',1);
INSERT INTO "scores" VALUES(6,3,'f1_weighted','samples','f1',12.5,X'789C636000010E0730C5F0C19E012F9FC181383E4C1F0CE0320F9D46578F4E63B887807A42EE25641E0CE0F20FB1EEC4ED5F00F1321299',2);
INSERT INTO "scores" VALUES(7,4,'accuracy','samples','rate',3.33333333333333357026e+01,X'789C63604006910E0C240174F5B8F4936A2EBA3E5C34030300656704C9',1);
INSERT INTO "scores" VALUES(8,4,'f1_weighted','samples','f1',2.0032840722495894425e+01,X'789C636000010E0730C5F0C11E3B0D936770C0CE87A9C3906740E5A39B874EA3AB47A731DC43403D2EF7126B1E213EA534030300CF3A11B2',2);
INSERT INTO "scores" VALUES(9,5,'accuracy','samples','rate',1.66666666666666678513e+01,X'789C636000814807069200A9EA2905E8F621F800D6E80265',1);
INSERT INTO "scores" VALUES(10,5,'f1_weighted','samples','f1',1.2121212121212122881e+01,X'789C636000810FF60C283487030356710607EC7C987A0C7906ECE6E0B2075D3D4C1EA77B08A827E45E42E611E2A3DB876E2E21790606004EC91F3B',2);
INSERT INTO "scores" VALUES(11,6,'accuracy','samples','rate',2.08333333333333321486e+01,X'789C6360A004443AE0E7530A60E6E1B60700BB2A02FE',1);
INSERT INTO "scores" VALUES(12,6,'f1_weighted','samples','f1',1.08024691358024682585e+01,X'789C636000010E0730C5F0C19E012F9FC181383E4C1F0CE0320F9D46578F4E63B88701BFB984DC8BCB3C5CE613721FB1FE44980F0099181380',2);
INSERT INTO "scores" VALUES(13,7,'val_acc50','val','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(14,7,'val_acc75','val','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(15,7,'val_acc90','val','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(16,7,'val_macc','val','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(17,7,'val_miou','val','rate',4.76240453084309844911e+00,X'789C0B0B050201618775EE0FAB5C62851DD6AE5AB54AAB80C7E1B6C372DE257D220E87BF6AC4BC5FC0E7C0000207841C96F296DC623822EEE0B89CB784AB4EC2C1FC4226F3DC45C20E813BE45A5F3F1173609C6B762173BD800333909E1929EA10DB7FE86BC7495EB0FA59B5820E0FAB44D695370A3A8094315F1072000021FF313F',1);
INSERT INTO "scores" VALUES(18,7,'test_acc50','test','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(19,7,'test_acc75','test','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(20,7,'test_acc90','test','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(21,7,'test_macc','test','rate',0.0,X'789C63601858000000800001',1);
INSERT INTO "scores" VALUES(22,7,'test_miou','test','rate',4.78733566284179623551e+00,X'789CDB29D7FA3AB05ACC212C343454F497A043BD9FF48B2DD7B91D8281FCD6E3C20E7A31FD87BEF2F1386433CF356B9829E1100212B7977400722F481A8A392CE32DB9C5E020E8C05772CB61B981B0C3BFFFFFFFC7D7713B7CD588E9572AE771580194FFD023EA00B2E6C57651870F40F143BCFC0E4065FFF53F893900008B1E34EB',1);
CREATE INDEX ix_protocols_task ON protocols (task);
CREATE INDEX ix_entries_protocol ON entries (protocol);
COMMIT;
