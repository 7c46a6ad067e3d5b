BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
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
INSERT INTO "entries" VALUES(1,'cffb3e86350443653aa3a206b7d9c385','demo-retrieval-v1-837ef9b014ff','gram','{"backbone": "tiny", "revision": "f6e859ff0d7da86d", "encoders": {}, "precision": "auto", "tuning": "full", "modalities": ["video", "audio", "subtitle"], "preprocessing": {"frames": 1, "frame_rule": "segments", "resize": "backbone", "audio_windows": 1, "views": 1}, "rerank": 0}','{"tuning": "full", "lr": 0.002, "encoder_lr": 0.002, "weight_decay": 0.01, "warmup": 0.1, "clip_norm": null, "lora_rank": 8, "score": "volume", "test_score": null, "sign_flip": false, "centre": true, "temperature": 0.07, "smoothing": 0.1, "detach": false, "matching": false, "matching_weight": 0.1, "matching_layers": 2, "matching_width": 256, "matching_tokens": 32, "matching_text_tokens": 16, "matching_skip": true, "rerank": 50}','{}','32a6252c441a54a07fd04975587beae7',1,0);
INSERT INTO "entries" VALUES(2,'a4ffc667cf17a6dc0df5b18e4dcde8f2','demo-retrieval-v1-837ef9b014ff','zero-shot','{"backbone": "tiny", "revision": "f6e859ff0d7da86d", "encoders": {}, "precision": "auto", "tuning": "zero-shot", "modalities": ["video"], "preprocessing": {"frames": 1, "frame_rule": "segments", "resize": "backbone"}, "rerank": 0}','{}','{}','8d6a11ec8c3b216a87478ea22bc4304e',1,1);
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
INSERT INTO "protocols" VALUES('demo-retrieval-v1-837ef9b014ff','demo-retrieval','retrieval',1,'{"test": "612243d4b912fdfabab89f44d5f97ed3", "train": "e925990ffb3eca49b670db52ef45c9da", "val": "bdaaab8d3caa3f7902a9c6ce45ccb495", "budget": {"epochs": 1, "batch_size": 64, "select": "best"}}','t2v_r1',4,'{"queries": 4, "test items": 4, "training items": 8, "validation items": 2}',1,0,'[]','[]','{"items": {"ids": ["clip0011", "clip0010", "clip0013", "clip0012"], "clusters": [0, 1, 2, 3]}, "texts": {"ids": ["clip0011#0", "clip0010#0", "clip0013#0", "clip0012#0"], "clusters": [0, 1, 2, 3]}}');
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
INSERT INTO "runs" VALUES(1,'cffb3e86350443653aa3a206b7d9c385',0,'{"volume": 0.8599233627319336, "base_mean": 0.9925235509872437, "base_std": 0.00616570794954896, "base_min": 0.9845269322395325, "cosine_text_video": -0.18231144547462463, "cosine_text_audio": 0.08301246166229248, "cosine_text_subtitle": 0.4719924032688141, "cosine_video_audio": 0.02013898268342018, "cosine_video_subtitle": -0.04770268127322197, "cosine_audio_subtitle": -0.03834819048643112, "top_candidate_share": 75.0, "t2v_r1_optimistic": 50.0, "t2v_ties": 0.0, "t2v_r1_complete": 66.66666666666666, "t2v_r1_incomplete": 0.0, "v2t_r1_optimistic": 50.0, "v2t_ties": 0.0, "v2t_r1_complete": 33.33333333333333, "v2t_r1_incomplete": 100.0, "truncated_captions": 0, "truncated_subtitle": 0}','{"training": {"steps": 1, "selected_epoch": 1, "validation": [66.66666666666667, 83.33333333333333], "loss": [2.184891700744629], "seconds": 1.3677475149997917, "weights": "83ecf620a229111f6bfdf0b7fad98365-seed0.safetensors"}, "parameters": 421569, "test_seconds": 0.02009193899903039, "peak_memory_bytes": {"host": 547971072}, "finished": "2027-01-02T12:20:20+00:00", "notes": ["tiny has no pretrained weights, so without training it scores at chance.", "1 of 4 test items have no subtitle; they stay, with it masked."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "18.1.1", "pillow": "13.0.0", "numpy": "2.4.6"}}');
INSERT INTO "runs" VALUES(2,'cffb3e86350443653aa3a206b7d9c385',1,'{"volume": 0.9527273178100586, "base_mean": 0.9801918864250183, "base_std": 0.009677686728537083, "base_min": 0.9646308422088623, "cosine_text_video": -0.07873579114675522, "cosine_text_audio": -0.0023566409945487976, "cosine_text_subtitle": 0.127705380320549, "cosine_video_audio": 0.07292014360427856, "cosine_video_subtitle": -0.06263425201177597, "cosine_audio_subtitle": -0.08903620392084122, "top_candidate_share": 75.0, "t2v_r1_optimistic": 25.0, "t2v_ties": 0.0, "t2v_r1_complete": 33.33333333333333, "t2v_r1_incomplete": 0.0, "v2t_r1_optimistic": 25.0, "v2t_ties": 0.0, "v2t_r1_complete": 33.33333333333333, "v2t_r1_incomplete": 0.0, "truncated_captions": 0, "truncated_subtitle": 0}','{"training": {"steps": 1, "selected_epoch": 0, "validation": [83.33333333333333, 83.33333333333333], "loss": [2.1496939659118652], "seconds": 0.2491395779998129, "weights": "83ecf620a229111f6bfdf0b7fad98365-seed1.safetensors"}, "parameters": 421569, "test_seconds": 0.006313054000202101, "peak_memory_bytes": {"host": 550121472}, "finished": "2027-01-02T12:20:20+00:00", "notes": ["tiny has no pretrained weights, so without training it scores at chance.", "1 of 4 test items have no subtitle; they stay, with it masked."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "18.1.1", "pillow": "13.0.0", "numpy": "2.4.6"}}');
INSERT INTO "runs" VALUES(3,'a4ffc667cf17a6dc0df5b18e4dcde8f2',0,'{"volume": 0.9959933757781982, "cosine_text_video": -0.08388563245534897, "top_candidate_share": 50.0, "t2v_r1_optimistic": 0.0, "t2v_ties": 0.0, "v2t_r1_optimistic": 25.0, "v2t_ties": 0.0, "truncated_captions": 0}','{"training": null, "parameters": 0, "test_seconds": 0.0016190999995160382, "peak_memory_bytes": {"host": 546562048}, "finished": "2027-01-02T12:20:20+00:00", "notes": ["tiny has no pretrained weights, so without training it scores at chance.", "1 of 4 test items have no subtitle; they stay, with it masked."], "precision": "fp32", "hardware": {"device": "cpu", "cpu": "AMD EPYC", "threads": 2, "processes": 1}, "packages": {"python": "3.11.7", "mmbench": "0.1.0", "torch": "2.13.0+cpu", "transformers": "5.27.1", "accelerate": "1.16.0", "peft": "0.22.0", "av": "18.1.1", "pillow": "13.0.0", "numpy": "2.4.6"}}');
CREATE TABLE scores (
	id INTEGER NOT NULL, 
	run INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	examples TEXT NOT NULL, 
	reducer TEXT NOT NULL, 
	value FLOAT NOT NULL, 
	per_example BLOB NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (run, metric), 
	FOREIGN KEY(run) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "scores" VALUES(1,1,'t2v_r1','texts','rate',50.0,X'789C63600081480706AC20D20100105C0133');
INSERT INTO "scores" VALUES(2,1,'t2v_r5','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(3,1,'t2v_r10','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(4,1,'t2v_medr','texts','median',2.0,X'789C636000810FF6608A41C001427340E90FF60028B602F7');
INSERT INTO "scores" VALUES(5,1,'t2v_meanr','texts','mean',2.25,X'789C636000810FF6608A41C001427340E90FF60028B602F7');
INSERT INTO "scores" VALUES(6,1,'v2t_r1','items','rate',50.0,X'789C63604006910E0C687C000B940133');
INSERT INTO "scores" VALUES(7,1,'v2t_r5','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(8,1,'v2t_r10','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(9,1,'v2t_medr','items','median',1.5,X'789C63600001010730C5F0C11E4233C0F900216E02EF');
INSERT INTO "scores" VALUES(10,1,'v2t_meanr','items','mean',2.0,X'789C63600001010730C5F0C11E4233C0F900216E02EF');
INSERT INTO "scores" VALUES(11,2,'t2v_r1','texts','rate',25.0,X'789C6360C007221D000112009A');
INSERT INTO "scores" VALUES(12,2,'t2v_r5','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(13,2,'t2v_r10','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(14,2,'t2v_medr','texts','median',3.0,X'789C63600001010706149A014A7FB0070011BF0210');
INSERT INTO "scores" VALUES(15,2,'t2v_meanr','texts','mean',2.75,X'789C63600001010706149A014A7FB0070011BF0210');
INSERT INTO "scores" VALUES(16,2,'v2t_r1','items','rate',25.0,X'789C6360C007221D000112009A');
INSERT INTO "scores" VALUES(17,2,'v2t_r5','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(18,2,'v2t_r10','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(19,2,'v2t_medr','items','median',3.0,X'789C636000010E0730C52000A561FC0FF600113F0210');
INSERT INTO "scores" VALUES(20,2,'v2t_meanr','items','mean',2.75,X'789C636000010E0730C52000A561FC0FF600113F0210');
INSERT INTO "scores" VALUES(21,3,'t2v_r1','texts','rate',0.0,X'789C6360C00F0000200001');
INSERT INTO "scores" VALUES(22,3,'t2v_r5','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(23,3,'t2v_r10','texts','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(24,3,'t2v_medr','texts','median',2.0,X'789C636000030706ACB48003000D400111');
INSERT INTO "scores" VALUES(25,3,'t2v_meanr','texts','mean',2.5,X'789C636000030706ACB48003000D400111');
INSERT INTO "scores" VALUES(26,3,'v2t_r1','items','rate',25.0,X'789C6360C007221D000112009A');
INSERT INTO "scores" VALUES(27,3,'v2t_r5','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(28,3,'v2t_r10','items','rate',100.0,X'789C636000814807061C340020980265');
INSERT INTO "scores" VALUES(29,3,'v2t_medr','items','median',3.0,X'789C63600001010730C5C081467FB00700117F0210');
INSERT INTO "scores" VALUES(30,3,'v2t_meanr','items','mean',2.75,X'789C63600001010730C5C081467FB00700117F0210');
CREATE INDEX ix_protocols_task ON protocols (task);
CREATE INDEX ix_entries_protocol ON entries (protocol);
COMMIT;
