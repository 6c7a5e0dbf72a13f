-- A state folder's database, version 1, with the key "ann". Never change it.
PRAGMA page_size = 4096;
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = 1885827699;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (response INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE, sequence INTEGER NOT NULL, text TEXT NOT NULL, UNIQUE (response, sequence));
INSERT INTO "events" VALUES(3,0,'event: response.created
data: {"type":"response.created","sequence_number":0,"response":{"id":"resp_fe38261cea828a6e9050b542b498e5b6","object":"response","created_at":1798866349,"model":"agent.gguf","status":"in_progress","error":null,"incomplete_details":null,"output":[],"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"finished"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}}

');
INSERT INTO "events" VALUES(3,1,'event: response.in_progress
data: {"type":"response.in_progress","sequence_number":1,"response":{"id":"resp_fe38261cea828a6e9050b542b498e5b6","object":"response","created_at":1798866349,"model":"agent.gguf","status":"in_progress","error":null,"incomplete_details":null,"output":[],"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"finished"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}}

');
INSERT INTO "events" VALUES(3,2,'event: response.output_item.added
data: {"type":"response.output_item.added","sequence_number":2,"output_index":0,"item":{"type":"message","id":"msg_fe38261cea828a6e9050b542b498e5b6_0","status":"in_progress","role":"assistant","content":[]}}

');
INSERT INTO "events" VALUES(3,3,'event: response.content_part.added
data: {"type":"response.content_part.added","sequence_number":3,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"part":{"type":"output_text","text":"","annotations":[],"logprobs":[]}}

');
INSERT INTO "events" VALUES(3,4,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":4,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":"Hello,","logprobs":[]}

');
INSERT INTO "events" VALUES(3,5,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":5,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":" ","logprobs":[]}

');
INSERT INTO "events" VALUES(3,6,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":6,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":"🦙","logprobs":[]}

');
INSERT INTO "events" VALUES(3,7,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":7,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":" ","logprobs":[]}

');
INSERT INTO "events" VALUES(3,8,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":8,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":"and","logprobs":[]}

');
INSERT INTO "events" VALUES(3,9,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":9,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":" ","logprobs":[]}

');
INSERT INTO "events" VALUES(3,10,'event: response.output_text.delta
data: {"type":"response.output_text.delta","sequence_number":10,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"delta":"漢!","logprobs":[]}

');
INSERT INTO "events" VALUES(3,11,'event: response.output_text.done
data: {"type":"response.output_text.done","sequence_number":11,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"text":"Hello, 🦙 and 漢!","logprobs":[]}

');
INSERT INTO "events" VALUES(3,12,'event: response.content_part.done
data: {"type":"response.content_part.done","sequence_number":12,"item_id":"msg_fe38261cea828a6e9050b542b498e5b6_0","output_index":0,"content_index":0,"part":{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}}

');
INSERT INTO "events" VALUES(3,13,'event: response.output_item.done
data: {"type":"response.output_item.done","sequence_number":13,"output_index":0,"item":{"type":"message","id":"msg_fe38261cea828a6e9050b542b498e5b6_0","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}}

');
INSERT INTO "events" VALUES(3,14,'event: response.completed
data: {"type":"response.completed","sequence_number":14,"response":{"id":"resp_fe38261cea828a6e9050b542b498e5b6","object":"response","created_at":1798866349,"model":"agent.gguf","status":"completed","error":null,"incomplete_details":null,"output":[{"type":"message","id":"msg_fe38261cea828a6e9050b542b498e5b6_0","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}],"usage":{"input_tokens":21,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":6,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":27},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"finished"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}}

');
INSERT INTO "events" VALUES(4,0,'event: response.created
data: {"type":"response.created","sequence_number":0,"response":{"id":"resp_439946352860b4e52a3b33011c9732e9","object":"response","created_at":1798866349,"model":"agent.gguf","status":"in_progress","error":null,"incomplete_details":null,"output":[],"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"cut"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}}

');
INSERT INTO "events" VALUES(4,1,'event: response.in_progress
data: {"type":"response.in_progress","sequence_number":1,"response":{"id":"resp_439946352860b4e52a3b33011c9732e9","object":"response","created_at":1798866349,"model":"agent.gguf","status":"in_progress","error":null,"incomplete_details":null,"output":[],"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"cut"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}}

');
CREATE TABLE items (response INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE, is_output INTEGER NOT NULL, position INTEGER NOT NULL, id TEXT NOT NULL, source TEXT, json TEXT, UNIQUE (response, is_output, position));
INSERT INTO "items" VALUES(1,0,0,'msg_4d164bb1bd0ca4bb1ba3f733169c48ce_in0',NULL,'{"type":"message","role":"user","content":[{"type":"input_text","text":"Ponder!"}],"status":"completed"}');
INSERT INTO "items" VALUES(1,1,0,'rs_4d164bb1bd0ca4bb1ba3f733169c48ce_0',NULL,'{"type":"reasoning","status":"completed","summary":[],"content":[{"type":"reasoning_text","text":"Two cities need two calls."}]}');
INSERT INTO "items" VALUES(1,1,1,'msg_4d164bb1bd0ca4bb1ba3f733169c48ce_1',NULL,'{"type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}');
INSERT INTO "items" VALUES(2,0,0,'msg_b431c3dcc952b0ea61fb246b0f32e286_in0',NULL,'{"type":"message","role":"user","content":[{"type":"input_text","text":"Again:"}],"status":"completed"}');
INSERT INTO "items" VALUES(2,0,1,'msg_4d164bb1bd0ca4bb1ba3f733169c48ce_1','resp_4d164bb1bd0ca4bb1ba3f733169c48ce',NULL);
INSERT INTO "items" VALUES(2,0,2,'msg_b431c3dcc952b0ea61fb246b0f32e286_in2',NULL,'{"type":"message","role":"user","content":[{"type":"input_text","text":"So?"}],"status":"completed"}');
INSERT INTO "items" VALUES(2,1,0,'rs_b431c3dcc952b0ea61fb246b0f32e286_0',NULL,'{"type":"reasoning","status":"completed","summary":[],"content":[{"type":"reasoning_text","text":"Two cities need two calls."}]}');
INSERT INTO "items" VALUES(2,1,1,'msg_b431c3dcc952b0ea61fb246b0f32e286_1',NULL,'{"type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}');
INSERT INTO "items" VALUES(3,0,0,'msg_fe38261cea828a6e9050b542b498e5b6_in0',NULL,'{"type":"message","role":"user","content":[{"type":"input_text","text":"Hi"}],"status":"completed"}');
INSERT INTO "items" VALUES(3,1,0,'msg_fe38261cea828a6e9050b542b498e5b6_0',NULL,'{"type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}');
INSERT INTO "items" VALUES(4,0,0,'msg_439946352860b4e52a3b33011c9732e9_in0',NULL,'{"type":"message","role":"user","content":[{"type":"input_text","text":"Hi"}],"status":"completed"}');
CREATE TABLE objects (response INTEGER PRIMARY KEY REFERENCES responses ON DELETE CASCADE, json TEXT NOT NULL);
INSERT INTO "objects" VALUES(1,'{"id":"resp_4d164bb1bd0ca4bb1ba3f733169c48ce","object":"response","created_at":1798866349,"model":"agent.gguf","status":"completed","error":null,"incomplete_details":null,"output":[{"type":"reasoning","id":"rs_4d164bb1bd0ca4bb1ba3f733169c48ce_0","status":"completed","summary":[],"content":[{"type":"reasoning_text","text":"Two cities need two calls."}]},{"type":"message","id":"msg_4d164bb1bd0ca4bb1ba3f733169c48ce_1","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}],"usage":{"input_tokens":20,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":21,"output_tokens_details":{"reasoning_tokens":15},"total_tokens":41},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"first"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":false,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}');
INSERT INTO "objects" VALUES(2,'{"id":"resp_b431c3dcc952b0ea61fb246b0f32e286","object":"response","created_at":1798866349,"model":"agent.gguf","status":"completed","error":null,"incomplete_details":null,"output":[{"type":"reasoning","id":"rs_b431c3dcc952b0ea61fb246b0f32e286_0","status":"completed","summary":[],"content":[{"type":"reasoning_text","text":"Two cities need two calls."}]},{"type":"message","id":"msg_b431c3dcc952b0ea61fb246b0f32e286_1","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}],"usage":{"input_tokens":156,"input_tokens_details":{"cached_tokens":16,"cache_write_tokens":0},"output_tokens":21,"output_tokens_details":{"reasoning_tokens":15},"total_tokens":177},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"chained"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":false,"previous_response_id":"resp_4d164bb1bd0ca4bb1ba3f733169c48ce","truncation":"disabled","temperature":1,"top_p":1}');
INSERT INTO "objects" VALUES(3,'{"id":"resp_fe38261cea828a6e9050b542b498e5b6","object":"response","created_at":1798866349,"model":"agent.gguf","status":"completed","error":null,"incomplete_details":null,"output":[{"type":"message","id":"msg_fe38261cea828a6e9050b542b498e5b6_0","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Hello, 🦙 and 漢!","annotations":[],"logprobs":[]}]}],"usage":{"input_tokens":21,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":6,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":27},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"finished"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}');
INSERT INTO "objects" VALUES(4,'{"id":"resp_439946352860b4e52a3b33011c9732e9","object":"response","created_at":1798866349,"model":"agent.gguf","status":"in_progress","error":null,"incomplete_details":null,"output":[],"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"role":"cut"},"parallel_tool_calls":true,"reasoning":null,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"background":true,"previous_response_id":null,"truncation":"disabled","temperature":1,"top_p":1}');
CREATE TABLE replays (response INTEGER PRIMARY KEY REFERENCES responses ON DELETE CASCADE, choices TEXT NOT NULL, prompt BLOB NOT NULL, body TEXT NOT NULL);
INSERT INTO "replays" VALUES(4,'{"created_at":1798866349,"call_id_seed":-1184338041756836102,"seed":6631218642302275056,"prompt_hash":-1379088812211708057,"max_tokens":-1,"ignore_eos":0,"temperature":1,"top_k":0,"top_p":1,"min_p":0,"repeat_penalty":1,"repeat_last_n":-1,"presence_penalty":0,"frequency_penalty":0}',X'01010000750000007300000065000000720000000A0000004800000069000000020100000A00000001010000610000007300000073000000690000007300000074000000610000006E000000740000000A000000','{"input": "Hi", "background": true, "stream": true, "metadata": {"role": "cut"}}');
CREATE TABLE responses (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner BLOB NOT NULL, caller INTEGER NOT NULL, previous TEXT, used_ms INTEGER NOT NULL, is_running INTEGER NOT NULL, event_count INTEGER NOT NULL, cached_count INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO "responses" VALUES(1,'resp_4d164bb1bd0ca4bb1ba3f733169c48ce',X'49915E0D7D4B402E3017D010BC1C0E83CAC6C797D6C16E66340FE3268693A6A1',-5890625312133312183,NULL,1798866349422,0,0,0,1930);
INSERT INTO "responses" VALUES(2,'resp_b431c3dcc952b0ea61fb246b0f32e286',X'49915E0D7D4B402E3017D010BC1C0E83CAC6C797D6C16E66340FE3268693A6A1',-5890625312133312183,'resp_4d164bb1bd0ca4bb1ba3f733169c48ce',1798866349422,0,0,0,2243);
INSERT INTO "responses" VALUES(3,'resp_fe38261cea828a6e9050b542b498e5b6',X'49915E0D7D4B402E3017D010BC1C0E83CAC6C797D6C16E66340FE3268693A6A1',-5890625312133312183,NULL,1798866349435,0,15,0,6459);
INSERT INTO "responses" VALUES(4,'resp_439946352860b4e52a3b33011c9732e9',X'49915E0D7D4B402E3017D010BC1C0E83CAC6C797D6C16E66340FE3268693A6A1',-5890625312133312183,NULL,1798866349442,1,2,-1,6441);
CREATE TABLE shares (caller INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);
INSERT INTO "shares" VALUES(-5890625312133312183,17073);
CREATE INDEX responses_by_age ON responses (is_running, used_ms);
CREATE INDEX responses_by_caller ON responses (caller, is_running, used_ms, number DESC);
CREATE INDEX shares_by_size ON shares (bytes);
CREATE TRIGGER share_changes AFTER UPDATE OF bytes ON responses BEGIN INSERT INTO shares VALUES (new.caller, new.bytes - old.bytes) ON CONFLICT (caller) DO UPDATE SET bytes = bytes + excluded.bytes; END;
CREATE TRIGGER share_shrinks AFTER DELETE ON responses BEGIN UPDATE shares SET bytes = bytes - old.bytes WHERE caller = old.caller; DELETE FROM shares WHERE caller = old.caller AND bytes <= 0; END;
COMMIT;
