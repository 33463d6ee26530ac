import pytest
from confluent_kafka import TopicPartition

from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import Cluster, next_batch, read_properties
from tests.services.process import HOST, free_ports, wait_until


def test_a_batch_keeps_deletes_and_skips_aborted_records_whatever_the_properties_say(kafka):
    cluster, topic = Cluster(kafka.address, {"isolation.level": "read_uncommitted"}), kafka.create_topic()
    producer = cluster.producer({"transactional.id": topic})
    producer.init_transactions(30)
    for value, end in [(b"aborted", producer.abort_transaction), (None, producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value, b"key")
        producer.flush(30)
        end(30)
    consumer = cluster.consumer(topic)
    consumer.assign([TopicPartition(topic, 0)])
    assert [message.value() for message in wait_until(lambda: next_batch(consumer, 10, 1))] == [None]
    consumer.close()


def test_a_missing_topic_and_a_missing_broker_are_told_apart(kafka):
    assert Cluster(kafka.address).partition_count(kafka.create_topic(partitions=3)) == 3
    with pytest.raises(InvalidInput, match=r"'absent'.*Unknown topic"):
        Cluster(kafka.address).partition_count("absent", 2)
    with pytest.raises(ConnectionError, match=r"unreachable.*refused"):
        Cluster(f"{HOST}:{free_ports(1)[0]}").partition_count("any", 0.3)


def test_properties_are_read_as_java_users_save_them(tmp_path):
    path = tmp_path / "client.properties"
    path.write_bytes(
        b"\xef\xbb\xbf# cloud\r\n\r\nsecurity.protocol = SASL_SSL\r\n"
        b"sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\r\n"
        b'  username=\'ads\' password="a=b#\\"c";\r\n'
    )
    expected = {"security.protocol": "SASL_SSL", "sasl.username": "ads", "sasl.password": 'a=b#"c'}
    assert read_properties(path) == expected


def test_secrets_stay_out_of_reprs_and_errors(tmp_path):
    path = tmp_path / "client.properties"
    path.write_text("sasl.username=ads\nsasl.password hunter2\n")
    with pytest.raises(InvalidInput, match=r"client.properties:2: expected name=value$"):
        read_properties(path)
    cluster = Cluster(
        f"{HOST}:{free_ports(1)[0]}", {"sasl.password": "hunter2", "security.protocol": "hunter2"}
    )
    with pytest.raises(InvalidInput, match=r"security\.protocol") as caught:
        cluster.producer()
    assert "hunter2" not in f"{cluster!r} {caught.value}"
