BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE derived (
	protocol TEXT NOT NULL, 
	name TEXT NOT NULL, 
	stamp TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (protocol, name), 
	FOREIGN KEY(protocol) REFERENCES protocols ("key") ON DELETE CASCADE
);
INSERT INTO "derived" VALUES('demo-fusion-v1-ff354153c885','row/22413cd079952247f6f2411effd9a7fc','e4c807e15ddca6c3874b67c8a80b2825','{"seeds": [0, 1], "metrics": {"accuracy": {"mean": 25.0, "std": 5.892556509887898, "ci": [0.0, 66.4788567943539], "values": [29.166666666666668, 20.833333333333332]}, "f1_weighted": {"mean": 12.707816377171216, "std": 0.6565156012257226, "ci": [3.4819692926502217, 21.933663461692213], "values": [13.172043010752688, 12.243589743589745]}}, "higher_is_better": true, "clusters": 24, "ranked": true, "diagnostics": {}, "tag": "", "caveat": "", "parts": [], "data": "", "precisions": ["fp32"], "machines": ["cpu, AMD EPYC, threads=2, processes=1"], "cost": {"parameters": 1992034.0, "epochs": 1.0, "training_seconds": 1.0398775880021276, "inference_seconds": 0.37746941200020956, "activation_bytes": 3685108.0, "peak_memory_bytes": 447506432.0}}');
INSERT INTO "derived" VALUES('demo-fusion-v1-ff354153c885','row/d93593e067260ed0726cc8383049c63a','023ae512f35479840ae8118a27a3c1cd','{"seeds": [0], "metrics": {"accuracy": {"mean": 20.833333333333332, "std": 0.0, "ci": [3.315707001168292, 38.35095966549837], "values": [20.833333333333332]}, "f1_weighted": {"mean": 7.183908045977012, "std": 0.0, "ci": [0.0, 19.29805059921748], "values": [7.183908045977012]}}, "higher_is_better": true, "clusters": 24, "ranked": true, "diagnostics": {}, "tag": "", "caveat": "", "parts": [], "data": "", "precisions": ["fp32"], "machines": ["cpu, AMD EPYC, threads=2, processes=1"], "cost": {"parameters": 0.0, "epochs": 0.0, "training_seconds": 0.0003914820008503739, "inference_seconds": 0.00028297000244492665, "activation_bytes": 0.0, "peak_memory_bytes": 435769344.0}}');
INSERT INTO "derived" VALUES('demo-fusion-v1-ff354153c885','ranks/all/','444e5dab26cf50081b038a8440f88f37','{"22413cd079952247f6f2411effd9a7fc": 1, "d93593e067260ed0726cc8383049c63a": 1}');
INSERT INTO "derived" VALUES('demo-fusion-v1-ff354153c885','ranks/asked/','444e5dab26cf50081b038a8440f88f37','{"22413cd079952247f6f2411effd9a7fc": 1, "d93593e067260ed0726cc8383049c63a": 1}');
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
	deterministic BOOLEAN NOT NULL, created TEXT DEFAULT '' NOT NULL, stamp TEXT DEFAULT '' NOT NULL, tags JSON DEFAULT '[]' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key"), 
	FOREIGN KEY(protocol) REFERENCES protocols ("key")
);
INSERT INTO "entries" VALUES(1,'22413cd079952247f6f2411effd9a7fc','demo-fusion-v1-ff354153c885','late-fusion','{"backbone": "", "revision": "", "encoders": {}, "precision": "auto", "tuning": "heads", "modalities": ["audio", "text", "vision"], "preprocessing": {"layout": "arrays", "aligned": true, "standardise": false, "noise": "off"}, "rerank": 0}','{"clip_norm": 8.0, "tuning": "heads", "lr": 0.001, "encoder_lr": 0.001, "weight_decay": 0.01, "warmup": 0.0, "lora_rank": 8, "hidden": null, "head": null}','{}','3a00c5b0bf78a67f6bec6d8289758187',1,0,'2027-01-04T19:08:05.463754+00:00','1b52ffc3738e4c918e235a0c5a32a25e','["baseline"]');
INSERT INTO "entries" VALUES(2,'d93593e067260ed0726cc8383049c63a','demo-fusion-v1-ff354153c885','constant','{"backbone": "", "revision": "", "encoders": {}, "precision": "auto", "tuning": "heads", "modalities": [], "preprocessing": {"layout": "arrays", "aligned": true, "standardise": false, "noise": "off"}, "rerank": 0}','{}','{}','ee18cc679c06fd35391440e0d53f2a69',1,1,'2027-01-04T19:08:07.227271+00:00','b961b93ce6c14960bf9c3f3f54947288','[]');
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
INSERT INTO "protocols" VALUES('demo-fusion-v1-ff354153c885','demo-fusion','fusion',1,'{"test": "72d45ffc59d8b6a36a15286882b44c01", "train": "913eecafa7b4c61359f62c7ee4e9632c", "val": "5b4d1a415e7a27fe6ef6b197a1c68cad", "target": "classification", "aligned": true, "budget": {"epochs": 1, "batch_size": 32, "select": "best", "patience": 8}}','accuracy',24,'{"test samples": 24, "training samples": 24, "validation samples": 6}',1,0,'[]','[]','{"samples": {"ids": ["test/0", "test/16", "test/19", "test/4", "test/21", "test/22", "test/3", "test/5", "test/18", "test/10", "test/23", "test/7", "test/12", "test/17", "test/9", "test/20", "test/8", "test/11", "test/15", "test/2", "test/1", "test/13", "test/6", "test/14"], "clusters": [0, 8, 11, 18, 14, 15, 17, 19, 10, 2, 16, 21, 4, 9, 23, 13, 22, 3, 7, 12, 1, 5, 20, 6]}}');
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
INSERT INTO "runs" VALUES(1,'22413cd079952247f6f2411effd9a7fc',0,'{}','{"training": {"steps": 1, "selected_epoch": 0, "validation": [0.0, 0.0], "loss": [1.3822263479232788], "epoch_seconds": [1.2110660160033149], "activation_bytes": 3685108, "seconds": 2.6712046330030716, "peak_memory_bytes": {"host": 441511936}, "weights": "26b3aa2e58386dd91adb65730d56047e-seed0.safetensors", "log": "26b3aa2e58386dd91adb65730d56047e-seed0.jsonl"}, "parameters": 1992034, "test_seconds": 0.38269411100191064, "peak_memory_bytes": {"host": 441511936}, "finished": "2027-01-04T19:08:05+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "request": {"data": null, "backbone": null, "recipe": null, "checkpoints": [], "init_from": [], "limit": null, "split": null, "max_steps": null, "settings": {"task.train_items": "24", "task.val_items": "6", "task.test_items": "24", "task.noise": "off", "task.epochs": "1"}, "task_options": {"modalities": null, "standardise": false, "noise": "off", "epochs": 1, "patience": 8, "batch_size": 32, "select": "best", "max_steps": null, "train_items": 24, "val_items": 6, "test_items": 24}, "backbone_options": {"precision": "auto", "pretrained": true, "text": null, "image": null, "detector": null, "audio": null}}, "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.38031510899963905, "sha256": "87c9f414f0e67938f06ebab897b23b2054322a593d9d632ff4d864fc7af2bb1b"}');
INSERT INTO "runs" VALUES(2,'22413cd079952247f6f2411effd9a7fc',1,'{}','{"training": {"steps": 1, "selected_epoch": 0, "validation": [16.666666666666664, 16.666666666666664], "loss": [1.3848810195922852], "epoch_seconds": [0.8686891600009403], "activation_bytes": 3685108, "seconds": 1.290530016998673, "peak_memory_bytes": {"host": 453500928}, "weights": "26b3aa2e58386dd91adb65730d56047e-seed1.safetensors", "log": "26b3aa2e58386dd91adb65730d56047e-seed1.jsonl"}, "parameters": 1992034, "test_seconds": 0.3763877580022381, "peak_memory_bytes": {"host": 453500928}, "finished": "2027-01-04T19:08:07+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "request": {"data": null, "backbone": null, "recipe": null, "checkpoints": [], "init_from": [], "limit": null, "split": null, "max_steps": null, "settings": {"task.train_items": "24", "task.val_items": "6", "task.test_items": "24", "task.noise": "off", "task.epochs": "1"}, "task_options": {"modalities": null, "standardise": false, "noise": "off", "epochs": 1, "patience": 8, "batch_size": 32, "select": "best", "max_steps": null, "train_items": 24, "val_items": 6, "test_items": 24}, "backbone_options": {"precision": "auto", "pretrained": true, "text": null, "image": null, "detector": null, "audio": null}}, "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.37462371500078007, "sha256": "87c9f414f0e67938f06ebab897b23b2054322a593d9d632ff4d864fc7af2bb1b"}');
INSERT INTO "runs" VALUES(3,'d93593e067260ed0726cc8383049c63a',0,'{}','{"training": {"seconds": 0.0003914820008503739, "peak_memory_bytes": {"host": 435769344}, "weights": "7fef88bc9f8dddc1fdff47a67e3a2c74-seed0.safetensors", "log": "7fef88bc9f8dddc1fdff47a67e3a2c74-seed0.jsonl"}, "parameters": 0, "test_seconds": 0.001256412000657292, "peak_memory_bytes": {"host": 435564544}, "finished": "2027-01-04T19:08:07+00:00", "notes": ["Aligned audio (6 x 4), text (6 x 4), vision (6 x 6); 4 classes."], "request": {"data": null, "backbone": null, "recipe": null, "checkpoints": [], "init_from": [], "limit": null, "split": null, "max_steps": null, "settings": {"task.train_items": "24", "task.val_items": "6", "task.test_items": "24", "task.noise": "off", "task.epochs": "1"}, "task_options": {"modalities": null, "standardise": false, "noise": "off", "epochs": 1, "patience": 8, "batch_size": 32, "select": "best", "max_steps": null, "train_items": 24, "val_items": 6, "test_items": 24}, "backbone_options": {"precision": "auto", "pretrained": true, "text": null, "image": null, "detector": null, "audio": null}}, "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.4.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "19.2.0", "pillow": "13.1.0", "numpy": "2.4.6"}, "inference_seconds": 0.00028297000244492665, "sha256": "87c9f414f0e67938f06ebab897b23b2054322a593d9d632ff4d864fc7af2bb1b"}');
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
INSERT INTO "scores" VALUES(1,1,'accuracy','samples','rate',2.91666666666666678509e+01,X'789C6360A004443AE0E7131227D67C5C34030300FB360430',1);
INSERT INTO "scores" VALUES(2,1,'f1_weighted','samples','f1',1.31720430107526880196e+01,X'789C636000010E0730C5F0C19E012F9FC181443E037EF3D06974F5E834867B08A827E43E42E611E2534A333000006D1E0FE4',2);
INSERT INTO "scores" VALUES(3,2,'accuracy','samples','rate',2.08333333333333321486e+01,X'789C6360C006221DB0D3940262CD21DE3E006C2102FE',1);
INSERT INTO "scores" VALUES(4,2,'f1_weighted','samples','f1',1.22435897435897445006e+01,X'789C636000030708F5C19E012F9F649A01958F6E1E0701F51C68E218EEC1A59E80B938FD87AE0E17C0611FA97C06060068CF0E64',2);
INSERT INTO "scores" VALUES(5,3,'accuracy','samples','rate',2.08333333333333321486e+01,X'789C63600081480706149A1020A48E5AE6100600926102FE',1);
INSERT INTO "scores" VALUES(6,3,'f1_weighted','samples','f1',7.18390804597701215783e+00,X'789C636000810FF60C44D10C0E24F219F09BC741403DBA3C867B08A827E43E42E611E2A3DB472A9F810100D776258C',2);
CREATE INDEX ix_protocols_task ON protocols (task);
CREATE INDEX ix_entries_protocol ON entries (protocol);
COMMIT;
