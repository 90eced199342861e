"""logit_sample inside transformers' generate(), and the examples in examples.txt."""

import doctest
import glob
import subprocess
import unittest

import torch
import transformers
from command_line import tokens
from logit_sample import LogitsProcessor, for_generate
from tiny_model import BATCH, IDS, ONE, tiny_model

SETTINGS = dict(seed=5, top_p=0.95, temp=0.8, presence_penalty=1.5)
FLAGS = ["--top-p", 0.95, "--temp", 0.8, "--presence-penalty", 1.5]
OUTPUT = dict(max_new_tokens=20, output_logits=True, return_dict_in_generate=True)


class Generate(unittest.TestCase):
    def check(self, output, prompts, *flags):
        rows = torch.stack(output.logits, 1)
        for i, prompt in enumerate(prompts):
            expected = tokens(rows[i], *FLAGS, "--seed", 5 + i, "--prompt-ids", prompt, *flags)
            made = output.sequences[i, -rows.shape[1] :].tolist()
            self.assertEqual(made, expected + [0] * (len(made) - len(expected)))

    def test_the_models_own_settings_change_nothing(self):
        for own in [
            {},
            dict(do_sample=True, temperature=0.1, top_k=2, repetition_penalty=3.0),
            dict(num_beams=3, num_return_sequences=2, no_repeat_ngram_size=1),
            dict(suppress_tokens=[3, 4], bad_words_ids=[[7]], forced_eos_token_id=1),
            dict(prompt_lookup_num_tokens=3, sequence_bias=[[[3], 9.0]]),
        ]:
            with self.subTest(own):
                output = tiny_model(**own).generate(**for_generate(BATCH, **SETTINGS), **OUTPUT)
                self.check(output, ["5,6", "1,2,1,2"])

    def test_a_sequence_ends_before_the_others(self):
        output = tiny_model(eos_token_id=3).generate(**for_generate(BATCH, **SETTINGS), **OUTPUT)
        self.assertEqual(sorted(output.sequences[:, -1].tolist())[0], 0)
        self.check(output, ["5,6", "1,2,1,2"], "--stop-token", 3)

    def test_the_processor_alone(self):
        processor = LogitsProcessor(attention_mask=BATCH["attention_mask"], **SETTINGS)
        more = dict(do_sample=True, temperature=5.0, top_k=3, top_p=0.5, num_return_sequences=2)
        output = tiny_model().generate(**BATCH, logits_processor=[processor], **more, **OUTPUT)
        self.check(output, ["5,6", "5,6", "1,2,1,2", "1,2,1,2"])

    def test_an_encoder_and_decoder(self):
        sizes = dict(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        config = transformers.T5Config(decoder_start_token_id=0, **sizes, **IDS)
        model = transformers.T5ForConditionalGeneration(config).eval()
        self.check(model.generate(**for_generate(BATCH, **SETTINGS), **OUTPUT), ["0", "0"])

    def test_a_second_call_must_continue_the_first(self):
        model, arguments = tiny_model(), for_generate(ONE, **SETTINGS)
        half = model.generate(**arguments, max_new_tokens=5)
        with self.assertRaisesRegex(ValueError, "needs a new"):
            model.generate(**arguments, max_new_tokens=5)
        whole = model.generate(**{**arguments, "input_ids": half}, max_new_tokens=5)
        self.assertTrue(whole.equal(model.generate(**for_generate(ONE, **SETTINGS), max_length=14)))

    def test_other_ways_of_decoding_are_refused(self):
        for part, more in [
            ("beam search", dict(num_beams=2)),
            ("beam search", dict(num_beams=2, do_sample=True)),
            ("assisted", dict(assistant_model=tiny_model())),
            ("assisted", dict(prompt_lookup_num_tokens=2)),
        ]:
            with self.subTest(more), self.assertRaisesRegex(ValueError, part):
                processors = [LogitsProcessor(**SETTINGS)]
                tiny_model().generate(**ONE, logits_processor=processors, **more, **OUTPUT)

    def test_the_manual(self):
        failed, tried = doctest.testfile("examples.txt", module_relative=False)
        self.assertEqual(failed, 0)
        self.assertGreater(tried, 17)
        (dump,) = glob.glob("runs/*0002*")
        text = subprocess.check_output(["sample", "--replay", "--format", "text", dump], text=True)
        self.assertEqual(text.rstrip(), " high in the country after the")


unittest.main()
